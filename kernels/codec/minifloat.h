// Converts between FP8 (E4M3) or FP6 (E3M2) and a pair of f16 values in a word, by bit operations.
//
// A code's exponent and fraction are the middle bits of an f16 that is smaller by a power of two,
// subnormals included. So decoding only moves bits, and encoding only rounds them.
#pragma once

#include <cstdint>

#include "kernels/codec/numbers.h"

namespace qr {

template <int kExponentBits, int kFractionBits>
struct Minifloat {
  static constexpr int kBits = 1 + kExponentBits + kFractionBits;
  // The ratio of a code's value to that of the f16 with the same exponent and fraction bits.
  static constexpr float kPerHalf = 1 << (16 - (1 << (kExponentBits - 1)));

  // Rounds each f16 to nearest even, and leaves its code in the low bits of its half of the word.
  // Both must round to finite codes.
  static constexpr uint32_t encode(uint32_t halves) {
    const uint32_t rounded =
        halves + (kBoth << (kDropped - 1)) - kBoth + (halves >> kDropped & kBoth);
    return (rounded >> kDropped & (kSigns - kBoth)) | (halves >> (16 - kBits) & kSigns);
  }

  static constexpr uint32_t decode(uint32_t codes) {
    return (codes << kDropped) + (codes & kSigns) * ((1U << (16 - kBits)) - (1U << kDropped));
  }

 private:
  static constexpr uint32_t kBoth = 0x0001'0001;
  static constexpr uint32_t kSigns = kBoth << (kBits - 1);
  static constexpr int kDropped = 10 - kFractionBits;
};

using Fp8 = Minifloat<4, 3>;
using Fp6 = Minifloat<3, 2>;

inline constexpr uint64_t kE4m3Nans = 0x7f7f'7f7f'7f7f'7f7f;

// Rounds to nearest even, and saturates at ±448.
constexpr uint8_t to_e4m3(float value) {
  const uint32_t sign = bits_as<uint32_t>(value) >> 24 & 0x80;
  const uint32_t size = bits_as<uint32_t>(value) & ~kSignBit;
  if (size > kInfinityBits) return kE4m3Nans & 0xff;
  if (size >= bits_as<uint32_t>(448.0F)) return sign | 0x7e;
  // Adding 2^14 rounds to a subnormal code: fp32's last bit is then worth E4M3's least value.
  if (size < bits_as<uint32_t>(0x1p-6F))
    return sign | (bits_as<uint32_t>(bits_as<float>(size) + 0x1p14F) & 15);
  return sign | (size - (120U << 23) + 0x7'ffff + (size >> 20 & 1)) >> 20;
}

}  // namespace qr
