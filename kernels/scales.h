// The arithmetic of the q8, q6 and q4 codecs that the CPU and GPU kernels share.
//
// A run of 32 values has one signed step, and each value a code in [-L, L), where L = 2^(bits-1).
// A step travels in 16 bits: its sign, 4 bits of exponent relative to its block of 8 runs, 10 bits
// of fraction, and one of the 8 bits of the block's own exponent.
#pragma once

#include <cstdint>

#include "kernels/numbers.h"

namespace qr {

inline constexpr int kRunValues = 32;
inline constexpr int kBlockRuns = 8;
inline constexpr int kBlockValues = kRunValues * kBlockRuns;

constexpr int code_bits(Codec codec) {
  if (codec == Codec::kQ8) return 8;
  return codec == Codec::kQ6 ? 6 : 4;
}

// A run's largest positive and largest negative magnitude, as fp32 bits. As integers these order
// like the values, with infinity and then NaN on top.
struct Extremes {
  uint32_t positive;
  uint32_t negative;

  // From the signed and the unsigned maximum of the values' bits.
  static constexpr Extremes from_maxima(int32_t as_signed, uint32_t as_unsigned) {
    return {as_signed > 0 ? static_cast<uint32_t>(as_signed) : 0,
            as_unsigned >= kSignBit ? as_unsigned - kSignBit : 0};
  }
  constexpr bool finite() const { return positive < kInfinityBits && negative < kInfinityBits; }
};

template <int kBits>
struct Scales {
  static constexpr int kLevels = 1 << (kBits - 1);

  // Adding this to a code leaves code + L in the low bits of the float, rounded to nearest even.
  static constexpr float kCodeBias = 0x1.8p23F + kLevels;
  static constexpr uint32_t kCodeBiasBits = 0x4b40'0000;

  // A result may pass the type's maximum by this many steps of each rank and still saturate.
  static constexpr float kBoundSteps = 1.002F * kLevels / (kLevels - 2);

  // The step's magnitude as fp32 bits, cut to those that travel. The larger extreme lands on -L;
  // the step widens only if the other would otherwise round past L - 1. 0 for a non-finite run.
  static constexpr uint32_t fit(Extremes extremes) {
    if (!extremes.finite()) return 0;
    const bool positive = extremes.positive > extremes.negative;
    const float larger = bits_as<float>(positive ? extremes.positive : extremes.negative);
    const float smaller = bits_as<float>(positive ? extremes.negative : extremes.positive);
    const float exact = larger * (1.0F / kLevels);
    const float wide = smaller * (1.0F / (kLevels * (1 - 0x1p-9F) - 0.5F));
    const float step = wide > exact ? wide : exact;
    return (bits_as<uint32_t>(step) + (1U << (kCutBits - 1))) >> kCutBits;
  }

  // From the largest fit() of a block: the exponent from which its runs' exponents count.
  static constexpr uint32_t base_exponent(uint32_t largest_fit) {
    const uint32_t top = largest_fit >> kFractionBits;
    // Never so low that half a step is subnormal or its reciprocal infinite.
    return top > kExponentRange + 2 ? top - kExponentRange : 2;
  }

  static constexpr uint16_t pack(Extremes extremes, uint32_t fit, uint32_t base, int run) {
    const uint32_t floor = base << kFractionBits;
    uint32_t scale = (base >> run & 1) << kBaseBit;
    if (!extremes.finite()) return static_cast<uint16_t>(scale | kNonFinite);
    if (extremes.positive > extremes.negative) scale |= kNegative;
    return static_cast<uint16_t>(scale | (fit > floor ? fit - floor : 0));
  }

  static constexpr bool base_bit(uint16_t scale) { return (scale >> kBaseBit & 1) != 0; }

  // Infinite for a non-finite run, whose codes are then ±1 for ±infinity and otherwise 0. Their
  // products with the step are those infinities, and NaN.
  static constexpr float step(uint16_t scale, uint32_t base) {
    const uint32_t magnitude = scale & kMagnitudeMask;
    if (magnitude >= kNonFinite) return bits_as<float>(kInfinityBits);
    const uint32_t sign = (scale & kNegative) != 0 ? kSignBit : 0;
    return bits_as<float>(sign | (magnitude + (base << kFractionBits)) << kCutBits);
  }

 private:
  // As many as f16 has, so that a lone outlier arrives as it was.
  static constexpr int kFractionBits = 10;
  static constexpr int kCutBits = 23 - kFractionBits;
  static constexpr uint32_t kExponentRange = 14;
  static constexpr uint32_t kNonFinite = (kExponentRange + 1) << kFractionBits;
  static constexpr uint32_t kMagnitudeMask = 0x3fff;
  static constexpr uint32_t kNegative = 0x4000;
  static constexpr int kBaseBit = 15;
};

// Lossy sums are kept at half size, so that one just past fp32's maximum is not yet infinite.
constexpr float lossy_sum_unit(Rule rule) {
  return rule.op == Op::kAvg ? 0.5F / static_cast<float>(rule.world) : 0.5F;
}

// Doubles a half-size sum. Past the type's maximum it saturates if the codec's error, at most
// `half_slack`, could be the cause, and is infinite otherwise.
constexpr float finish_lossy_sum(float half, float half_slack, float largest, bool saturate) {
  const uint32_t sign = bits_as<uint32_t>(half) & kSignBit;
  const float excess = bits_as<float>(bits_as<uint32_t>(half) ^ sign) - 0.5F * largest;
  if (!(excess > 0)) return 2 * half;
  const bool clamp = saturate || (excess <= half_slack && excess <= largest);
  return bits_as<float>(sign | (clamp ? bits_as<uint32_t>(largest) : kInfinityBits));
}

}  // namespace qr
