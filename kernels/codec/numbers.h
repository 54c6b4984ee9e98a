// The numeric rules that the CPU and GPU kernels share. All are constexpr, so they run on both.
#pragma once

#include <cstdint>

#include "proto/wire/types.h"

namespace qr {

template <class To, class From>
constexpr To bits_as(From from) {
  return __builtin_bit_cast(To, from);
}

inline constexpr uint32_t kSignBit = 0x8000'0000;
inline constexpr uint32_t kInfinityBits = 0x7f80'0000;

// Eight bytes of the canonical NaN, which has every bit but the sign set. 0 for an integer type.
constexpr uint64_t nan_pattern(Dtype dtype) {
  if (!is_float(dtype)) return 0;
  if (size_of(dtype) == 2) return 0x7fff'7fff'7fff'7fff;
  return size_of(dtype) == 4 ? 0x7fff'ffff'7fff'ffff : 0x7fff'ffff'ffff'ffff;
}

// For f16, bf16 and f32.
constexpr float largest_finite(Dtype dtype) {
  if (dtype == Dtype::kF16) return 65504.0F;
  return dtype == Dtype::kBf16 ? 0x1.fep127F : 0x1.fffffep127F;
}

// How the ranks' values are reduced.
struct Rule {
  Op op;
  bool saturate;
  uint32_t world;
};

// True for a sum, or for an average over a power-of-two world, where multiplying by 1/W is exact.
constexpr bool is_plain_sum(Rule rule) {
  return rule.op == Op::kSum || (rule.op == Op::kAvg && (rule.world & (rule.world - 1)) == 0);
}

// Calls `body.template operator()<Op>()`, so that a loop inside it does not test the operation.
// An average is dispatched as a sum; the caller divides at the end.
template <class Body>
constexpr void with_op(Op op, Body body) {
  if (op <= Op::kAvg) {
    body.template operator()<Op::kSum>();
  } else if (op == Op::kMin) {
    body.template operator()<Op::kMin>();
  } else if (op == Op::kMax) {
    body.template operator()<Op::kMax>();
  } else {
    body.template operator()<Op::kProd>();
  }
}

// Sums and products wrap.
template <Op kOp, class T>
constexpr T combine_integers(T a, T b) {
  if constexpr (kOp == Op::kMin) return b < a ? b : a;
  if constexpr (kOp == Op::kMax) return b > a ? b : a;
  const auto x = static_cast<uint64_t>(a);  // NOLINT(bugprone-signed-char-misuse): it is a number
  const auto y = static_cast<uint64_t>(b);  // NOLINT(bugprone-signed-char-misuse)
  return static_cast<T>(kOp == Op::kSum ? x + y : x * y);
}

}  // namespace qr
