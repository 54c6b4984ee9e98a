// A lane's 32 codes in three forms: f16 values, bytes, and the bit planes that go on the wire.
#pragma once

#include "kernels/codec/minifloat.h"
#include "kernels/gpu/codec/block_lanes.cuh"

namespace qr::gpu {

// Four codes to a word, one in each byte.
using Codes = Words<kRunValues / 4>;

// Packs four codes into a word. `a` and `b` each have a code in the low byte of each half.
QR_DEVICE uint32_t gather_codes(uint32_t a, uint32_t b) { return pick_bytes<0x6420>(a, b); }

// The inverse: the two codes for word `index` of a Run. The high byte of each half is `filler`.
QR_DEVICE uint32_t spread_codes(const Codes& codes, int index, uint32_t filler) {
  const uint32_t word = codes.word[index / 2];
  return index % 2 == 0 ? pick_bytes<0x4140>(word, filler) : pick_bytes<0x4342>(word, filler);
}

// From 1,024 on, the last bit of an f16 is worth 1. So adding kCodeBias + levels rounds a value to
// an integer, even one just below -levels, and leaves its code (0 for -levels) in the low byte.
inline constexpr float kCodeBias = 1280;
inline constexpr uint32_t kCodeBiasByte = 0x65;

// Errors are magnified before they are squared, or f16 would lose the small ones.
inline constexpr float kErrorZoom = 8;

// `errors` gets this lane's sums of squared rounding errors, times kErrorZoom².
QR_DEVICE Codes round_to_integers(const Run& run, const PerRun& factors, float levels,
                                  PerRun& errors) {
  const Halves bias = both(kCodeBias + levels);
  const Halves zoom = both(kErrorZoom);
  uint32_t biased[kRunWords];
  errors = {};
  QR_UNROLL
  for (int i = 0; i < kRunWords; ++i) {
    const Halves factor = factors.quarter[i / kQuarterWords];
    const Halves code = multiply_add(run.word[i], factor, bias);
    const Halves error =
        multiply_add(run.word[i], factor * zoom, multiply_add(code, -zoom, bias * zoom));
    Halves& sum = errors.quarter[i / kQuarterWords];
    sum = multiply_add(error, error, sum);
    biased[i] = code.bits;
  }
  Codes codes;
  QR_UNROLL
  for (int i = 0; i < kRunWords; i += 2) codes.word[i / 2] = gather_codes(biased[i], biased[i + 1]);
  return codes;
}

// The quarters that `fine_tags` names are multiplied by kFineStep, which is exact.
QR_DEVICE Run integers_of(const Codes& codes, float levels, uint32_t fine_tags) {
  Run run;
  QR_UNROLL
  for (int i = 0; i < kRunWords; ++i) {
    const bool is_fine = (fine_tags & fine_tag(i / kQuarterWords)) != 0;
    const Halves step{is_fine ? both(kFineStep).bits : both(1).bits};
    run.word[i] = multiply_add({spread_codes(codes, i, kCodeBiasByte)}, step,
                               step * both(-kCodeBias - levels));
  }
  return run;
}

// Read as an f16, a minifloat's largest code is 1.75 times this.
template <class Mini>
inline constexpr float kTopOctave = Mini::kBits == 8 ? 1 : 0x1p-8F;

template <class Mini>
QR_DEVICE Codes round_to_minifloats(const Run& run, const PerRun& factors) {
  const auto encode = [&](int i) {
    const Halves value = run.word[i] * factors.quarter[i / kQuarterWords];
    return Mini::encode((kTopOctave<Mini> == 1 ? value : value * both(kTopOctave<Mini>)).bits);
  };
  Codes codes;
  QR_UNROLL
  for (int i = 0; i < kRunWords; i += 2) codes.word[i / 2] = gather_codes(encode(i), encode(i + 1));
  return codes;
}

template <class Mini>
QR_DEVICE Run minifloats_of(const Codes& codes) {
  Run run;
  QR_UNROLL
  for (int i = 0; i < kRunWords; ++i) {
    const Halves value{Mini::decode(spread_codes(codes, i, 0))};
    run.word[i] = kTopOctave<Mini> == 1 ? value : value * both(1 / kTopOctave<Mini>);
  }
  return run;
}

// A bit plane: bits kFirst to kFirst + kWidth - 1 of all 32 codes, in kWidth words.
template <int kFirst, int kWidth>
struct Plane {
  static constexpr int kPerByte = 8 / kWidth;
  static constexpr uint32_t kMask = 0x0101'0101 * ((1U << kWidth) - 1);

  static QR_DEVICE Words<kWidth> pack(const Codes& codes) {
    Words<kWidth> plane{};
    QR_UNROLL
    for (int i = 0; i < kRunValues / 4; ++i) {
      plane.word[i / kPerByte] |= moved(codes.word[i], kFirst, i % kPerByte * kWidth);
    }
    return plane;
  }

  static QR_DEVICE void add_to(Codes& codes, const uint32_t* plane) {
    QR_UNROLL
    for (int i = 0; i < kRunValues / 4; ++i) {
      codes.word[i] |= moved(plane[i / kPerByte], i % kPerByte * kWidth, kFirst);
    }
  }

 private:
  static QR_DEVICE uint32_t moved(uint32_t word, int from, int to) {
    return (to > from ? word << (to - from) : word >> (from - to)) & kMask << to;
  }
};

}  // namespace qr::gpu
