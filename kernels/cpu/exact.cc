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

// The main loop works in multiples of this, which is a multiple of every target's vector size. What
// is left goes in short vectors, and then value by value.
constexpr size_t kLoopBytes = 256;
constexpr size_t kShortBytes = 32;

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
  static constexpr size_t kValueBytes = Float::kBytes;

  template <Op kOp, size_t kBytes>
  static HWY_INLINE void run(Rule rule, Sources sources, size_t first, std::byte* out) {
    using Sum = typename Float::Sum;
    const hn::CappedTag<Sum, kBytes / kValueBytes> d;
    const size_t stride = hn::Lanes(d) * Float::kBytes;
    for (size_t at = 0; at < kBytes; at += stride) {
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
  static constexpr size_t kValueBytes = sizeof(T);

  template <Op kOp, size_t kBytes>
  static HWY_INLINE void run(Rule rule, Sources sources, size_t first, std::byte* out) {
    std::array<T, kBytes / sizeof(T)> sum;
    std::array<T, kBytes / sizeof(T)> next;
    std::memcpy(sum.data(), sources[0] + first, kBytes);
    for (const std::byte* source : sources.subspan(1)) {
      std::memcpy(next.data(), source + first, kBytes);
      for (size_t i = 0; i < sum.size(); ++i) sum[i] = combine_integers<kOp>(sum[i], next[i]);
    }
    if (rule.op == Op::kAvg) {
      for (T& value : sum) value = static_cast<T>(value / static_cast<T>(rule.world));
    }
    std::memcpy(out, sum.data(), kBytes);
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
HWY_NOINLINE void run_loop(Rule rule, Sources sources, Targets targets, size_t first, size_t end) {
  // With more sources, more loads are in flight already, so each is prefetched less far ahead.
  const size_t ahead =
      std::max(2 * kFetchAheadBytes / sources.size() / kLoopBytes, size_t{1}) * kLoopBytes;
  alignas(kCacheLineBytes) std::array<std::byte, kLoopBytes> result;
  for (size_t at = first; at < std::min(end, first + ahead); at += kLoopBytes) {
    fetch(sources, targets, at);
  }
  for (size_t at = first; at < end; at += kLoopBytes) {
    if (at + ahead < end) fetch(sources, targets, at + ahead);
    Loops::template run<kOp, kLoopBytes>(rule, sources, at, result.data());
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

// For a head or a tail, which is shorter than kLoopBytes.
template <class Loops, Op kOp>
HWY_NOINLINE void run_short(Rule rule, Sources sources, const Targets& targets, size_t first,
                            size_t end) {
  alignas(double) std::array<std::byte, kLoopBytes> result;
  size_t at = first;
  for (; at + kShortBytes <= end; at += kShortBytes)
    Loops::template run<kOp, kShortBytes>(rule, sources, at, &result[at - first]);
  for (; at < end; at += Loops::kValueBytes)
    Loops::template run<kOp, Loops::kValueBytes>(rule, sources, at, &result[at - first]);
  for (std::byte* const slot : targets.slots) std::memcpy(slot + first, result.data(), end - first);
  for (std::byte* const output : targets.outputs)
    std::memcpy(output + first, result.data(), end - first);
}

template <class Loops>
void reduce_with(Rule rule, Sources sources, const Targets& targets, size_t count) {
  const size_t size_bytes = count * Loops::kValueBytes;
  const bool streams = targets.writes == Writes::kStreamed && !targets.outputs.empty();
  size_t first = streams ? std::min(size_bytes, bytes_to_line(targets.outputs[0])) : 0;
  if (first % Loops::kValueBytes != 0) first = 0;
  const size_t end = size_bytes - (size_bytes - first) % kLoopBytes;
  with_op(rule.op, [&]<Op kOp>() {
    if (first != 0) run_short<Loops, kOp>(rule, sources, targets, 0, first);
    if (first != end) run_loop<Loops, kOp>(rule, sources, targets, first, end);
    if (end != size_bytes) run_short<Loops, kOp>(rule, sources, targets, end, size_bytes);
  });
  if (streams) hwy::FlushStream();
}

}  // namespace

void reduce_exact_vectors(Dtype dtype, Rule rule, Sources sources, const Targets& targets,
                          size_t count) {
  static constexpr std::array kLoops{
      &reduce_with<FloatLoop<F16>>,       &reduce_with<FloatLoop<Bf16>>,
      &reduce_with<FloatLoop<F32>>,       &reduce_with<FloatLoop<F64>>,
      &reduce_with<IntegerLoop<int8_t>>,  &reduce_with<IntegerLoop<uint8_t>>,
      &reduce_with<IntegerLoop<int32_t>>, &reduce_with<IntegerLoop<int64_t>>};
  kLoops[static_cast<size_t>(dtype)](rule, sources, targets, count);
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
