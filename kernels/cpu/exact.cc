#include <algorithm>
#include <array>
#include <cstring>

#include "kernels/cpu/arithmetic.h"
#include "proto/limits.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/exact.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/floats-inl.h"

HWY_BEFORE_NAMESPACE();
namespace qr::cpu::HWY_NAMESPACE {
namespace {

// The loops below take multiples of this, and so of every instruction set's vector.
constexpr size_t kLoopBytes = 256;

template <Op kOp, class V>
HWY_INLINE V combine(V a, V b) {
  if constexpr (kOp == Op::kSum) return hn::Add(a, b);
  if constexpr (kOp == Op::kProd) return hn::Mul(a, b);
  // NaN passes on, and -0 counts as less than +0.
  const auto keep = hn::Or(kOp == Op::kMin ? hn::Lt(a, b) : hn::Gt(a, b), hn::IsNaN(a));
  const V zeros = kOp == Op::kMin ? hn::Or(a, b) : hn::And(a, b);
  return hn::IfThenElse(hn::Eq(a, b), zeros, hn::IfThenElse(keep, a, b));
}

template <class Float>
struct FloatLoop {
  template <Op kOp>
  static void run(Rule rule, Sources sources, std::byte* out, size_t size_bytes) {
    using Sum = typename Float::Sum;
    const hn::ScalableTag<Sum> d;
    const size_t stride = hn::Lanes(d) * Float::kBytes;
    for (size_t at = 0; at < size_bytes; at += stride) {
      auto sum = Float::load(d, sources[0] + at);
      for (const std::byte* source : sources.subspan(1)) {
        sum = combine<kOp>(sum, Float::load(d, source + at));
      }
      if (rule.op == Op::kAvg) sum = hn::Div(sum, hn::Set(d, static_cast<Sum>(rule.world)));
      if (rule.saturate) sum = clamp_magnitude(d, sum, Float::kLargest);
      Float::store(d, sum, out + at);
    }
  }
};

// Highway lacks 8- and 64-bit products, so the compiler vectorizes these.
template <class T>
struct IntegerLoop {
  template <Op kOp>
  static void run(Rule rule, Sources sources, std::byte* out, size_t size_bytes) {
    std::array<T, kLoopBytes / sizeof(T)> sum;
    std::array<T, kLoopBytes / sizeof(T)> next;
    for (size_t at = 0; at < size_bytes; at += kLoopBytes) {
      std::memcpy(sum.data(), sources[0] + at, kLoopBytes);
      for (const std::byte* source : sources.subspan(1)) {
        std::memcpy(next.data(), source + at, kLoopBytes);
        for (size_t i = 0; i < sum.size(); ++i) sum[i] = combine_integers<kOp>(sum[i], next[i]);
      }
      if (rule.op == Op::kAvg) {
        for (T& value : sum) value = static_cast<T>(value / static_cast<T>(rule.world));
      }
      std::memcpy(out + at, sum.data(), kLoopBytes);
    }
  }
};

using Loop = void (*)(Rule, Sources, std::byte*, size_t);

template <class Loops>
Loop loop_for(Op op) {
  Loop loop = nullptr;
  with_op(op, [&]<Op kOp>() { loop = &Loops::template run<kOp>; });
  return loop;
}

}  // namespace

void reduce_exact_vectors(Dtype dtype, Rule rule, Sources sources, std::byte* out, size_t count) {
  static constexpr std::array kLoops{
      &loop_for<FloatLoop<F16>>,       &loop_for<FloatLoop<Bf16>>,
      &loop_for<FloatLoop<F32>>,       &loop_for<FloatLoop<F64>>,
      &loop_for<IntegerLoop<int8_t>>,  &loop_for<IntegerLoop<uint8_t>>,
      &loop_for<IntegerLoop<int32_t>>, &loop_for<IntegerLoop<int64_t>>};
  const Loop loop = kLoops[static_cast<size_t>(dtype)](rule.op);
  const size_t size_bytes = count * size_of(dtype);
  const size_t rest = size_bytes % kLoopBytes;
  const size_t whole = size_bytes - rest;
  loop(rule, sources, out, whole);
  if (rest == 0) return;

  std::array<std::array<std::byte, kLoopBytes>, kMaxRanks> padded;
  std::array<const std::byte*, kMaxRanks> tails;
  for (size_t i = 0; i < sources.size(); ++i) {
    padded[i] = {};
    std::memcpy(padded[i].data(), sources[i] + whole, rest);
    tails[i] = padded[i].data();
  }
  loop(rule, Sources(tails).first(sources.size()), padded[0].data(), kLoopBytes);
  std::memcpy(out + whole, padded[0].data(), rest);
}

}  // namespace qr::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qr::cpu {

HWY_EXPORT(reduce_exact_vectors);

void reduce_exact(Dtype dtype, Rule rule, Sources sources, std::byte* out, size_t count) {
  HWY_DYNAMIC_DISPATCH(reduce_exact_vectors)(dtype, rule, sources, out, count);
}

}  // namespace qr::cpu
#endif
