// The arithmetic of RMSNorm. Every kernel sums a row's squares in the same order, so that a row's
// bits do not depend on the batch: within each atom, across each chunk's 32 lanes, serially over
// every 32nd chunk, and then across those 32 sums.
#pragma once

#include "kernels/gpu/device/floats.cuh"
#include "kernels/gpu/device/lanes.cuh"
#include "kernels/gpu/device/span.cuh"
#include "kernels/select/operands.h"
#include "proto/wire/types.h"

namespace qr::gpu {

inline constexpr uint32_t kChunkLanes = kChunkBytes / kAtomBytes;

QR_DEVICE float sum_of_chunk(float own) {
  return across_lanes<kChunkLanes>(own, [](float a, float b) { return a + b; });
}

template <class Float>
QR_DEVICE float squares_of_chunk(const Atom& atom) {
  float sum = 0;
  QR_UNROLL
  for (int i = 0; i < Float::kValues; ++i)
    sum = fmaf(Float::widen(atom, i), Float::widen(atom, i), sum);
  return sum_of_chunk(sum);
}

template <int kLanes>
QR_DEVICE float peak_of_lanes(float own) {
  return across_lanes<kLanes>(own, [](float a, float b) { return larger_magnitude(a, b); });
}

// Of a row, or of a part of it.
struct RowStats {
  float squares;
  float peak;  // only for Fp8Scaling::kByRow: the largest magnitude of a value times its weight
};

// What a row's values are multiplied by.
struct RowFactors {
  float norm;
  float fp8;  // after `norm`, and not for Fp8Scaling::kByGroup
};

template <class Float>
class RowScaler {
 public:
  using Fp8s = Words<Float::kValues / 4>;

  QR_DEVICE explicit RowScaler(const Norm& norm)
      : norm_(norm),
        scale_(norm.fp8_scale != nullptr
                   ? load_from<float>(reinterpret_cast<const std::byte*>(norm.fp8_scale))
                   : 1) {}

  QR_DEVICE bool needs_peak() const { return norm_.scaling == Fp8Scaling::kByRow; }

  QR_DEVICE float peak_of_chunk(const Atom& atom, const Atom& weights) const {
    float peak = 0;
    QR_UNROLL
    for (int i = 0; i < Float::kValues; ++i)
      peak = larger_magnitude(peak, Float::widen(atom, i) * weight(weights, i));
    return peak_of_lanes<kChunkLanes>(peak);
  }

  // The factor to scale a row by. Each of 32 lanes passes its partial sum of the row's squares.
  QR_DEVICE float factor(float squares) const {
    const uint32_t columns = norm_.row_bytes / kValueBytes;
    const float mean =
        fmaf(sum_of_chunk(squares), reciprocal(static_cast<float>(columns)), norm_.epsilon);
    return rsqrtf(mean) * (norm_.scaling == Fp8Scaling::kNone ? reciprocal(scale_) : 1);
  }

  // RowFactors::fp8, unless needs_peak().
  QR_DEVICE float static_fp8_factor() const {
    return norm_.scaling == Fp8Scaling::kStatic ? reciprocal(scale_) : 1;
  }

  // The same for the row or group `index`, whose normalized values reach `peak`. One of its threads
  // `stores` its scale.
  QR_DEVICE float dynamic_fp8_factor(uint64_t index, float peak, bool stores) const {
    const float scale = fp8_scale_of(peak);
    if (stores) store_to(reinterpret_cast<std::byte*>(norm_.scales_out + index), scale);
    return reciprocal(scale);
  }

  // Calls `body<kHasFp8>()`. Within an unrolled loop, this branch would scatter the usual path over
  // several times as many lines of the instruction cache.
  template <class Body>
  QR_DEVICE void with_outputs(Body body) const {
    if (__builtin_expect(norm_.fp8_out == nullptr, 1)) return body.template operator()<false>();
    body.template operator()<true>();
  }

  // Normalizes the atom at `position` of the call, and calls `store(output, words)` with an Atom,
  // with Fp8s, or with each. All lanes of a chunk must call; `is_in_row` says which have values.
  template <bool kHasFp8, class Store>
  QR_DEVICE void scale(uint64_t position, const Atom& atom, RowFactors factors, const Atom& weights,
                       bool is_in_row, Store store) const {
    float values[Float::kValues];
    QR_UNROLL
    for (int i = 0; i < Float::kValues; ++i)
      values[i] = Float::widen(atom, i) * factors.norm * weight(weights, i);
    if (!kHasFp8 || norm_.out != nullptr) store(norm_.out, Float::narrow(values));
    if constexpr (kHasFp8) {
      if (norm_.scaling == Fp8Scaling::kByGroup)
        factors.fp8 = fp8_factor_of_group(position, values, is_in_row);
      store(norm_.fp8_out, to_fp8(values, factors.fp8));
    }
  }

  // For aligned rows. `position` and `at` count bytes of the call's type.
  template <bool kHasFp8>
  QR_DEVICE void scale_to(uint64_t position, uint32_t at, const Atom& atom, RowFactors factors,
                          const Atom& weights) const {
    scale<kHasFp8>(position + at, atom, factors, weights, true, [&](std::byte* out, auto words) {
      constexpr uint32_t kNarrowing = kAtomBytes / sizeof words;
      store_at<Sharing::kPrivate>(out + position / kNarrowing, at / kNarrowing, 0, words);
    });
  }

  QR_DEVICE Atom weights_at(uint32_t column_bytes) const {
    return load_at<Sharing::kBuffer, Atom>(const_cast<std::byte*>(norm_.weight), column_bytes);
  }

 private:
  static constexpr uint32_t kValueBytes = kAtomBytes / Float::kValues;

  QR_DEVICE float weight(const Atom& weights, int i) const {
    return Float::widen(weights, i) + norm_.weight_offset;
  }

  QR_DEVICE float fp8_factor_of_group(uint64_t position, const float (&values)[Float::kValues],
                                      bool is_in_row) const {
    constexpr uint32_t kGroupBytes = kFp8GroupValues * kValueBytes;
    float peak = 0;
    QR_UNROLL
    for (const float value : values) peak = larger_magnitude(peak, value);
    return dynamic_fp8_factor(position / kGroupBytes, peak_of_lanes<kGroupBytes / kAtomBytes>(peak),
                              is_in_row && position % kGroupBytes == 0);
  }

  static QR_DEVICE Fp8s to_fp8(const float (&values)[Float::kValues], float factor) {
    const auto pair = [&](int i) {
      return narrow_e4m3({values[i] * factor, values[i + 1] * factor});
    };
    Fp8s codes;
    QR_UNROLL
    for (int i = 0; i < Float::kValues; i += 4) codes.word[i / 4] = pair(i) | pair(i + 2) << 16;
    return codes;
  }

  const Norm& norm_;
  const float scale_;
};

}  // namespace qr::gpu
