#include <algorithm>
#include <array>
#include <cstring>

#include "kernels/cpu/arithmetic.h"
#include "proto/base/limits.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/exact.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/floats-inl.h"
#include "kernels/cpu/lines-inl.h"

HWY_BEFORE_NAMESPACE();
namespace qr::cpu::HWY_NAMESPACE {
namespace {

// The loops below work in multiples of this, which is a multiple of every target's vector size.
constexpr size_t kLoopBytes = 256;

template <Op kOp, class V>
HWY_INLINE V combine(V a, V b) {
  if constexpr (kOp == Op::kSum) return hn::Add(a, b);
  if constexpr (kOp == Op::kProd) return hn::Mul(a, b);
  // NaN propagates, and -0 counts as less than +0.
  const auto keep = hn::Or(kOp == Op::kMin ? hn::Lt(a, b) : hn::Gt(a, b), hn::IsNaN(a));
  const V zeros = kOp == Op::kMin ? hn::Or(a, b) : hn::And(a, b);
  return hn::IfThenElse(hn::Eq(a, b), zeros, hn::IfThenElse(keep, a, b));
}

template <class Float>
struct FloatLoop {
  template <Op kOp>
  static HWY_INLINE void run(Rule rule, Sources sources, size_t first, std::byte* out) {
    using Sum = typename Float::Sum;
    const hn::ScalableTag<Sum> d;
    const size_t stride = hn::Lanes(d) * Float::kBytes;
    for (size_t at = 0; at < kLoopBytes; at += stride) {
      auto sum = Float::load(d, sources[0] + first + at);
      for (const std::byte* source : sources.subspan(1)) {
        sum = combine<kOp>(sum, Float::load(d, source + first + at));
      }
      if (rule.op == Op::kAvg) sum = hn::Div(sum, hn::Set(d, static_cast<Sum>(rule.world)));
      if (rule.saturate) sum = clamp_magnitude(d, sum, Float::kLargest);
      Float::store(d, sum, out + at);
    }
  }
};

// Highway lacks 8- and 64-bit multiplication, so these loops rely on auto-vectorization.
template <class T>
struct IntegerLoop {
  template <Op kOp>
  static HWY_INLINE void run(Rule rule, Sources sources, size_t first, std::byte* out) {
    std::array<T, kLoopBytes / sizeof(T)> sum;
    std::array<T, kLoopBytes / sizeof(T)> next;
    std::memcpy(sum.data(), sources[0] + first, kLoopBytes);
    for (const std::byte* source : sources.subspan(1)) {
      std::memcpy(next.data(), source + first, kLoopBytes);
      for (size_t i = 0; i < sum.size(); ++i) sum[i] = combine_integers<kOp>(sum[i], next[i]);
    }
    if (rule.op == Op::kAvg) {
      for (T& value : sum) value = static_cast<T>(value / static_cast<T>(rule.world));
    }
    std::memcpy(out, sum.data(), kLoopBytes);
  }
};

HWY_INLINE void fetch(Sources sources, const Targets& targets, size_t first) {
  for (size_t at = first; at < first + kLoopBytes; at += kCacheLineBytes) {
    for (const std::byte* slot : targets.slots) fetch_to_write(slot + at);
    for (const std::byte* source : sources) fetch_to_read(source + at);
  }
}

template <bool kStreamed>
HWY_INLINE void emit(std::byte* to, const std::byte* from) {
  for (size_t at = 0; at < kLoopBytes; at += kCacheLineBytes)
    copy_line<kStreamed>(to + at, from + at);
}

template <class Loops, Op kOp>
void run_loop(Rule rule, Sources sources, Targets targets, size_t first, size_t end) {
  // With more sources, more loads are in flight already, so each is prefetched less far ahead.
  const size_t ahead =
      std::max(2 * kFetchAheadBytes / sources.size() / kLoopBytes, size_t{1}) * kLoopBytes;
  alignas(kCacheLineBytes) std::array<std::byte, kLoopBytes> result;
  for (size_t at = first; at < std::min(end, first + ahead); at += kLoopBytes) {
    fetch(sources, targets, at);
  }
  for (size_t at = first; at < end; at += kLoopBytes) {
    if (at + ahead < end) fetch(sources, targets, at + ahead);
    Loops::template run<kOp>(rule, sources, at, result.data());
    for (std::byte* const slot : targets.slots) emit<false>(slot + at, result.data());
    for (std::byte* const output : targets.outputs) {
      if (targets.writes == Writes::kStreamed && bytes_to_line(output + at) == 0) {
        emit<true>(output + at, result.data());
      } else {
        emit<false>(output + at, result.data());
      }
    }
  }
}

using Loop = void (*)(Rule, Sources, Targets, size_t, size_t);

// Runs `loop` on a head or tail shorter than kLoopBytes, through zero-padded copies.
void run_padded(Loop loop, Rule rule, Sources sources, const Targets& targets, size_t first,
                size_t end) {
  if (first == end) return;
  std::array<std::array<std::byte, kLoopBytes>, kMaxRanks> padded;
  std::array<const std::byte*, kMaxRanks> parts;
  for (size_t i = 0; i < sources.size(); ++i) {
    padded[i] = {};
    std::memcpy(padded[i].data(), sources[i] + first, end - first);
    parts[i] = padded[i].data();
  }
  std::byte* const result = padded[0].data();
  loop(rule, Sources(parts).first(sources.size()), {{&result, 1}, Writes::kCached}, 0, kLoopBytes);
  for (std::byte* const slot : targets.slots) std::memcpy(slot + first, result, end - first);
  for (std::byte* const output : targets.outputs) std::memcpy(output + first, result, end - first);
}

template <class Loops>
Loop loop_for(Op op) {
  Loop loop = nullptr;
  with_op(op, [&]<Op kOp>() { loop = &run_loop<Loops, kOp>; });
  return loop;
}

}  // namespace

void reduce_exact_vectors(Dtype dtype, Rule rule, Sources sources, const Targets& targets,
                          size_t count) {
  static constexpr std::array kLoops{
      &loop_for<FloatLoop<F16>>,       &loop_for<FloatLoop<Bf16>>,
      &loop_for<FloatLoop<F32>>,       &loop_for<FloatLoop<F64>>,
      &loop_for<IntegerLoop<int8_t>>,  &loop_for<IntegerLoop<uint8_t>>,
      &loop_for<IntegerLoop<int32_t>>, &loop_for<IntegerLoop<int64_t>>};
  const Loop loop = kLoops[static_cast<size_t>(dtype)](rule.op);
  const size_t size_bytes = count * size_of(dtype);
  const bool streams = targets.writes == Writes::kStreamed;
  size_t first = streams ? std::min(size_bytes, bytes_to_line(targets.outputs[0])) : 0;
  if (first % size_of(dtype) != 0) first = 0;
  const size_t end = size_bytes - (size_bytes - first) % kLoopBytes;
  run_padded(loop, rule, sources, targets, 0, first);
  loop(rule, sources, targets, first, end);
  run_padded(loop, rule, sources, targets, end, size_bytes);
  if (streams) hwy::FlushStream();
}

}  // namespace qr::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qr::cpu {

HWY_EXPORT(reduce_exact_vectors);

void reduce_exact(Dtype dtype, Rule rule, Sources sources, const Targets& targets, size_t count) {
  HWY_DYNAMIC_DISPATCH(reduce_exact_vectors)(dtype, rule, sources, targets, count);
}

}  // namespace qr::cpu
#endif
