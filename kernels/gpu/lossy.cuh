// q8, q6 and q4. A thread holds one run of 32 values, and 8 adjacent lanes hold a block.
//
// A row of 64 runs lies on the wire as planes, so that adjacent threads access adjacent bytes:
// the first 16 bytes of each run's codes, then the rest of them, then the scales.
#pragma once

#include "kernels/gpu/floats.cuh"
#include "kernels/gpu/span.cuh"
#include "kernels/scales.h"

namespace qr::gpu {

// 32 codes in `kBits` words. Six-bit codes leave two bits of each word, which hold the last two.
template <int kBits>
struct Codes {
  static constexpr int kPerWord = 32 / kBits;
  static constexpr int kWhole = kPerWord * kBits;
  static constexpr uint32_t kMask = (1U << kBits) - 1;
  static constexpr int kSpareShift = 30;

  uint32_t word[kBits];

  // `biased` is a code plus Scales::kCodeBias. The words must start as zeros.
  QR_DEVICE void put(int index, float biased) {
    const uint32_t code = bits_as<uint32_t>(biased) - Scales<kBits>::kCodeBiasBits;
    if (index < kWhole) {
      word[index / kPerWord] += code << (index % kPerWord * kBits);
      return;
    }
    QR_UNROLL
    for (int i = 0; i < kBits / 2; ++i) {
      word[(index - kWhole) * kBits / 2 + i] += (code >> 2 * i) << kSpareShift;
    }
  }

  // Leaves the code where it lies, under the exponent that makes its lowest bit worth 1.
  QR_DEVICE float get(int index) const {
    uint32_t bits = 0;
    int shift = 0;
    if (index < kWhole) {
      shift = index % kPerWord * kBits;
      const int drop = shift + kBits > 23 ? 16 : 0;
      bits = word[index / kPerWord] >> drop;
      shift -= drop;
    } else {
      QR_UNROLL
      for (int i = 0; i < kBits / 2; ++i) {
        bits |= word[(index - kWhole) * kBits / 2 + i] >> kSpareShift << 2 * i;
      }
    }
    const uint32_t exponent = static_cast<uint32_t>(127 + 23 - shift) << 23;
    return bits_as<float>((bits & kMask << shift) | exponent) -
           (bits_as<float>(exponent) + Scales<kBits>::kLevels);
  }
};

template <class Float, int kBits>
class Lossy {
  using Scale = Scales<kBits>;
  static constexpr int kAtoms = kRunValues / Float::kValues;
  static constexpr uint32_t kRowRuns = kCodecRowValues / kRunValues;
  static constexpr int kRestWords = kBits - 4;
  static constexpr uint32_t kRestPlane = kRowRuns * kAtomBytes;
  static constexpr uint32_t kScalePlane = kRowRuns * kBits * 4;
  static constexpr uint32_t kRowBytes = kScalePlane + kRowRuns * 2;

 public:
  static constexpr bool kLossless = false;
  using Raw = Packet<kAtoms>;

  struct Wire {
    Codes<kBits> codes;
    uint16_t scale;
  };

  struct Sum {
    float half[kRunValues];  // in units of lossy_sum_unit
    float steps;             // of the ranks so far, added up, in the same unit
    float unit;

    QR_DEVICE void start(Rule rule) { *this = {{}, 0, lossy_sum_unit(rule)}; }
  };

  static QR_DEVICE uint32_t wire_bytes(uint32_t raw_bytes) {
    return ceil_div(raw_bytes, kRowRuns * Raw::kBytes) * kRowBytes;
  }

  static QR_DEVICE Wire read(Window slot, uint32_t packet) {
    const uint32_t row = packet / kRowRuns * kRowBytes;
    const uint32_t run = packet % kRowRuns;
    Wire wire;
    read_words<0, 4>(slot, row + run * kAtomBytes, wire);
    read_words<4, kRestWords>(slot, row + kRestPlane + run * kRestWords * 4, wire);
    wire.scale = load<Sharing::kStaging, uint16_t>(slot, row + kScalePlane + run * 2);
    return wire;
  }

  static QR_DEVICE void write(Window slot, uint32_t packet, const Wire& wire) {
    const uint32_t row = packet / kRowRuns * kRowBytes;
    const uint32_t run = packet % kRowRuns;
    write_words<0, 4>(slot, row + run * kAtomBytes, wire);
    write_words<4, kRestWords>(slot, row + kRestPlane + run * kRestWords * 4, wire);
    store<Sharing::kStaging>(slot, row + kScalePlane + run * 2, wire.scale);
  }

  static QR_DEVICE Wire encode(const Raw& raw) {
    return quantize(Float::extremes(raw.atom), [&](int i) { return value_of(raw, i); });
  }

  static QR_DEVICE Raw decode(const Wire& wire) {
    const float step = step_of(wire);
    float values[kRunValues];
    // Adding +0 turns the product of code 0 and a negative step into +0.
    QR_UNROLL
    for (int i = 0; i < kRunValues; ++i) values[i] = fmaf(wire.codes.get(i), step, 0.0F);
    // The owner let through only finite values in range; rounding must not make them infinite.
    if (fabsf(step) > Float::kLargest / Scale::kLevels && !isinf(step)) {
      QR_UNROLL
      for (float& value : values) value = fminf(fmaxf(value, -Float::kLargest), Float::kLargest);
    }
    return narrow(values);
  }

  template <class Body>
  static QR_DEVICE void with_adder(Rule, Body body) {
    body([](Sum& sum, const Wire& wire) {
      const float step = step_of(wire) * sum.unit;
      sum.steps += fabsf(step);
      QR_UNROLL
      for (int i = 0; i < kRunValues; ++i) sum.half[i] = fmaf(wire.codes.get(i), step, sum.half[i]);
    });
  }

  // For the share that a rank owns, which never crosses the wire.
  static QR_DEVICE void add_unquantized(Sum& sum, const Raw& raw) {
    const Extremes extremes = Float::extremes(raw.atom);
    sum.steps +=
        bits_as<float>(max(extremes.positive, extremes.negative)) * (sum.unit / Scale::kLevels);
    QR_UNROLL
    for (int i = 0; i < kRunValues; ++i)
      sum.half[i] = fmaf(value_of(raw, i), sum.unit, sum.half[i]);
  }

  static QR_DEVICE Raw to_raw(Sum& sum, Rule rule) {
    finish(sum, rule);
    return narrow(sum.half);
  }

  static QR_DEVICE Wire to_wire(Sum& sum, Rule rule) {
    finish(sum, rule);
    Atom bits[kRunValues / 4];
    QR_UNROLL
    for (int i = 0; i < kRunValues; ++i) bits[i / 4].word[i % 4] = bits_as<uint32_t>(sum.half[i]);
    return quantize(F32::extremes(bits), [&](int i) { return sum.half[i]; });
  }

 private:
  static QR_DEVICE float value_of(const Raw& raw, int index) {
    return Float::widen(raw.atom[index / Float::kValues], index % Float::kValues);
  }

  static QR_DEVICE Raw narrow(const float (&values)[kRunValues]) {
    Raw raw;
    QR_UNROLL
    for (int i = 0; i < kAtoms; ++i) raw.atom[i] = Float::narrow(&values[i * Float::kValues]);
    return raw;
  }

  static QR_DEVICE float step_of(const Wire& wire) {
    return Scale::step(wire.scale, bits_of_8_lanes(Scale::base_bit(wire.scale)));
  }

  template <class Values>
  static QR_DEVICE Wire quantize(Extremes extremes, Values value) {
    const uint32_t fit = Scale::fit(extremes);
    const uint32_t base = Scale::base_exponent(max_of_8_lanes(fit));
    Wire wire{{}, Scale::pack(extremes, fit, base, static_cast<int>(threadIdx.x % kBlockRuns))};
    if (extremes.finite()) {
      const float factor = 1 / Scale::step(wire.scale, base);
      QR_UNROLL
      for (int i = 0; i < kRunValues; ++i) {
        wire.codes.put(i, fmaf(value(i), factor, Scale::kCodeBias));
      }
    } else {
      QR_UNROLL
      for (int i = 0; i < kRunValues; ++i) {
        wire.codes.put(i, Scale::kCodeBias + (isinf(value(i)) ? copysignf(1, value(i)) : 0));
      }
    }
    return wire;
  }

  // Leaves full-size values in `sum.half`.
  static QR_DEVICE void finish(Sum& sum, Rule rule) {
    float largest = 0;
    QR_UNROLL
    for (const float half : sum.half) largest = fmaxf(largest, fabsf(half));
    if (largest <= 0.5F * Float::kLargest) {
      QR_UNROLL
      for (float& value : sum.half) value *= 2;
      return;
    }
    const float slack = sum.steps * Scale::kBoundSteps;
    QR_UNROLL
    for (float& value : sum.half) {
      value = finish_lossy_sum(value, slack, Float::kLargest, rule.saturate);
    }
  }

  template <int kFirst, int kCount>
  static QR_DEVICE void read_words(Window slot, uint32_t offset, Wire& wire) {
    if constexpr (kCount > 0) {
      const auto words = load<Sharing::kStaging, Words<kCount>>(slot, offset);
      QR_UNROLL
      for (int i = 0; i < kCount; ++i) wire.codes.word[kFirst + i] = words.word[i];
    }
  }

  template <int kFirst, int kCount>
  static QR_DEVICE void write_words(Window slot, uint32_t offset, const Wire& wire) {
    if constexpr (kCount > 0) {
      Words<kCount> words;
      QR_UNROLL
      for (int i = 0; i < kCount; ++i) words.word[i] = wire.codes.word[kFirst + i];
      store<Sharing::kStaging>(slot, offset, words);
    }
  }
};

}  // namespace qr::gpu
