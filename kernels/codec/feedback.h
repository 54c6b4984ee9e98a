// Error feedback: a rank adds what the codec lost in its last call, the carry, to its next input.
#pragma once

#include "kernels/codec/numbers.h"

namespace qr {

// False for a NaN.
constexpr bool is_within(float value, float largest) {
  return bits_as<float>(bits_as<uint32_t>(value) & ~kSignBit) <= largest;
}

// The carry is dropped where it would make a finite value non-finite.
constexpr float with_carry(float value, float carry, float largest) {
  return is_within(value + carry, largest) ? value + carry : value;
}

constexpr float as_carry(float lost, float largest) { return is_within(lost, largest) ? lost : 0; }

// The carry is added to an input, so what was lost of an average counts W times.
constexpr float carry_per_lost_sum(Rule rule) {
  return rule.op == Op::kAvg ? static_cast<float>(rule.world) : 1;
}

}  // namespace qr
