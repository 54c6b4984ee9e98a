// NVIDIA's intrinsics for the shared kernels. hip/intrinsics.cuh has the same functions.
#pragma once

#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <cuda_runtime.h>

#include <type_traits>

#include "kernels/cuda/runtime.h"
#include "kernels/gpu/device/atom.h"

// Lets a kernel take references into its argument without a copy on the stack.
#define QR_KERNEL_ARGUMENT(Type) const __grid_constant__ Type
#define QR_KERNEL(threads) __global__ __launch_bounds__(threads, 1)
// Keeps rarely run code out of line. A kernel starts with a cold instruction cache, so the length
// of its usual path decides the latency of a small call.
#define QR_COLD __device__ __noinline__ inline
// Declares a variable in shared memory. Its type comes last.
#define QR_SHARED(name, ...) __shared__ __align__(kLineBytes) std::type_identity_t<__VA_ARGS__> name

namespace qr::gpu {

// ---- Blocks. Each threadIdx.y of a CUDA block is one logical block, with its own named barrier.

using vendor::kMaxPackedBlocks;

QR_DEVICE uint32_t this_block() { return blockIdx.x * blockDim.y + threadIdx.y; }

// Reconverges first: a warp that diverged in a spin wait would otherwise do its work twice.
QR_DEVICE void sync_block() {
  __syncwarp();
  asm volatile("bar.sync %0, %1;" ::"r"(threadIdx.y), "n"(kThreads) : "memory");
}

// Whether `mine` holds in all threads of the block. Also a block barrier.
QR_DEVICE bool all_of_block(bool mine) {
  __syncwarp();
  uint32_t all;
  asm volatile(
      "{ .reg .pred p; setp.ne.u32 p, %1, 0; bar.red.and.pred p, %2, %3, p;"
      "selp.u32 %0, 1, 0, p; }"
      : "=r"(all)
      : "r"(uint32_t{mine}), "r"(threadIdx.y), "n"(kThreads)
      : "memory");
  return all != 0;
}

// ---- Data. Plain accesses suffice: flags order them, and an acquire drops stale lines from L1.
// Streamed data is marked evict-first, which keeps the staging ring in L2.

template <size_t kBytes>
using Native = std::conditional_t<
    kBytes == 16, uint4,
    std::conditional_t<kBytes == 8, uint2,
                       std::conditional_t<kBytes == 4, uint32_t,
                                          std::conditional_t<kBytes == 2, uint16_t, uint8_t>>>>;

// load_at() and store_at() check no bounds. All threads of a warp must pass the same `base`.
template <Sharing kSharing, class T>
QR_DEVICE T load_at(std::byte* base, uint32_t offset, uint32_t further = 0) {
  const auto* from = reinterpret_cast<const Native<sizeof(T)>*>(base + offset + further);
  if constexpr (kSharing == Sharing::kBuffer) return __builtin_bit_cast(T, __ldca(from));
  return __builtin_bit_cast(T, kSharing == Sharing::kStaging ? __ldcg(from) : __ldcs(from));
}

template <Sharing kSharing, class T>
QR_DEVICE void store_at(std::byte* base, uint32_t offset, uint32_t further, T value) {
  auto* to = reinterpret_cast<Native<sizeof(T)>*>(base + offset + further);
  const auto bits = __builtin_bit_cast(Native<sizeof(T)>, value);
  kSharing == Sharing::kStaging ? __stcg(to, bits) : __stcs(to, bits);
}

template <Sharing kSharing, class T>
QR_DEVICE T load(Window window, uint32_t offset) {
  return offset < window.size_bytes ? load_at<kSharing, T>(window.base, offset) : T{};
}

template <Sharing kSharing, class T>
QR_DEVICE void store(Window window, uint32_t offset, T value) {
  if (offset < window.size_bytes) store_at<kSharing>(window.base, offset, 0, value);
}

// For a rank's own input and output, where each thread has an address of its own.
template <class T>
QR_DEVICE T load_from(const std::byte* from) {
  return load_at<Sharing::kPrivate, T>(const_cast<std::byte*>(from), 0);
}

template <class T>
QR_DEVICE void store_to(std::byte* to, T value) {
  store_at<Sharing::kPrivate>(to, 0, 0, value);
}

// Starts an asynchronous copy to shared memory, or a zero fill if not `exists`. L2 prefetches the
// source's whole line.
QR_DEVICE void start_copy(Atom* to, const std::byte* from, bool exists) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(
                   static_cast<uint32_t>(__cvta_generic_to_shared(to))),
               "l"(from), "r"(exists ? kAtomBytes : 0)
               : "memory");
}

// The asynchronous form of load_at(), into the start of `*to`. cp.async can bypass L1 only for a
// whole atom.
template <Sharing kSharing, class T>
QR_DEVICE void start_copy_at(Atom* to, std::byte* base, uint32_t offset, uint32_t further) {
  const auto shared = static_cast<uint32_t>(__cvta_generic_to_shared(to));
  const std::byte* const from = base + offset + further;
  if constexpr (sizeof(T) < kAtomBytes) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(shared), "l"(from),
                 "n"(sizeof(T))
                 : "memory");
  } else if constexpr (kSharing != Sharing::kPrivate) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared), "l"(from) : "memory");
  } else {
    uint64_t policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
    asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2;" ::"r"(shared),
                 "l"(from), "l"(policy)
                 : "memory");
  }
}

// The launch's dynamic shared memory.
QR_DEVICE Atom* shared_atoms() {
  extern __shared__ __align__(kLineBytes) Atom launch_atoms[];
  return static_cast<Atom*>(__builtin_assume_aligned(launch_atoms, kAtomBytes));
}

QR_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits, for the whole warp, until at most `kPending` committed groups of copies are in flight.
template <int kPending>
QR_DEVICE void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
  __syncwarp();
}

// discard_line() says that nobody will read the line again, so that L2 need not write it back. It
// counts as a write, and a release orders it as one.
inline constexpr bool kCanDiscard = true;
QR_DEVICE void discard_line(std::byte* line) {
  asm volatile("discard.global.L2 [%0], 128;" ::"l"(line) : "memory");
}

// ---- Flags, at system scope. PTX's memory model makes an aligned 64-bit access indivisible, and
// treats a vector access as one such access for each element.

QR_DEVICE uint64_t load_relaxed(const uint64_t* word) {
  uint64_t value;
  asm volatile("ld.relaxed.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
  return value;
}

QR_DEVICE uint64_t load_acquire(const uint64_t* word) {
  uint64_t value;
  asm volatile("ld.acquire.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
  return value;
}

QR_DEVICE void store_relaxed(uint64_t* word, uint64_t value) {
  asm volatile("st.relaxed.sys.global.u64 [%0], %1;" ::"l"(word), "l"(value) : "memory");
}

QR_DEVICE void store_release(uint64_t* word, uint64_t value) {
  asm volatile("st.release.sys.global.u64 [%0], %1;" ::"l"(word), "l"(value) : "memory");
}

QR_DEVICE void store_release(uint8_t* byte, uint8_t value) {
  asm volatile("st.release.sys.global.u8 [%0], %1;" ::"l"(byte), "r"(uint32_t{value}) : "memory");
}

// A release and an acquire.
QR_DEVICE void fence() { __threadfence_system(); }

// Loads two adjacent 64-bit words, each atomically.
QR_DEVICE Atom load_word_pair(const std::byte* from) {
  uint64_t low;
  uint64_t high;
  asm volatile("ld.relaxed.sys.global.v2.u64 {%0, %1}, [%2];"
               : "=l"(low), "=l"(high)
               : "l"(from)
               : "memory");
  return {{static_cast<uint32_t>(low), static_cast<uint32_t>(low >> 32),
           static_cast<uint32_t>(high), static_cast<uint32_t>(high >> 32)}};
}

QR_DEVICE void store_word_pair(std::byte* to, Atom pair) {
  const uint64_t low = pair.word[0] | uint64_t{pair.word[1]} << 32;
  const uint64_t high = pair.word[2] | uint64_t{pair.word[3]} << 32;
  asm volatile("st.relaxed.sys.global.v2.u64 [%0], {%1, %2};" ::"l"(to), "l"(low), "l"(high)
               : "memory");
}

// Called before the block barrier that precedes one thread's release. On NVIDIA the barrier
// suffices: a release covers every write that is ordered before it, whichever thread made it.
QR_DEVICE void finish_own_accesses() {}

QR_DEVICE uint64_t clock_ticks() {
  uint64_t nanoseconds;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
  return nanoseconds;
}

// ---- Programmatic dependent launch. From sm_90 a kernel may start before the previous one has
// ended, and must then call await_previous_kernel() before it touches memory.

QR_DEVICE void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

QR_DEVICE void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// ---- Shuffles and votes across up to 32 adjacent lanes. Every lane of the warp must call.

template <int kDistance>
QR_DEVICE uint32_t from_partner(uint32_t value) {
  return __shfl_xor_sync(~0U, value, kDistance);
}

template <int kLane>
QR_DEVICE uint32_t from_lane_of_8(uint32_t value) {
  return __shfl_sync(~0U, value, kLane, 8);
}

// All lanes must pass the same `lane`.
QR_DEVICE uint32_t from_lane(uint32_t value, uint32_t lane) {
  return __shfl_sync(~0U, value, lane);
}

QR_DEVICE uint32_t bits_of_8_lanes(bool bit) {
  return __ballot_sync(~0U, bit) >> (threadIdx.x & 24) & 0xff;
}

QR_DEVICE bool any_of_warp(bool mine) { return __any_sync(~0U, mine) != 0; }

// ---- Pairs of 16-bit values. Narrowing rounds to nearest even and gives the canonical NaN.

QR_DEVICE FloatPair widen_f16(uint32_t pair) {
  const float2 wide = __half22float2(*reinterpret_cast<const __half2*>(&pair));
  return {wide.x, wide.y};
}

QR_DEVICE uint32_t narrow_f16(FloatPair pair) {
  uint32_t packed;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(packed) : "f"(pair.high), "f"(pair.low));
  return packed;
}

QR_DEVICE uint32_t narrow_bf16(FloatPair pair) {
  uint32_t packed;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(packed) : "f"(pair.high), "f"(pair.low));
  return packed;
}

// Returns the two codes in the low two bytes. Saturates at ±448.
QR_DEVICE uint32_t narrow_e4m3(FloatPair pair) {
  return __nv_cvt_float2_to_fp8x2({pair.low, pair.high}, __NV_SATFINITE, __NV_E4M3);
}

// ---- Arithmetic on two f16 values at once.

QR_DEVICE __half2 native(Halves pair) { return *reinterpret_cast<const __half2*>(&pair); }
QR_DEVICE Halves halves(__half2 pair) { return *reinterpret_cast<const Halves*>(&pair); }

// The values must not be NaN.
QR_DEVICE Halves halves(float low, float high) { return {narrow_f16({low, high})}; }
QR_DEVICE Halves operator-(Halves a) { return halves(__hneg2(native(a))); }
QR_DEVICE Halves operator+(Halves a, Halves b) { return halves(__hadd2_rn(native(a), native(b))); }
QR_DEVICE Halves operator-(Halves a, Halves b) { return halves(__hsub2_rn(native(a), native(b))); }
QR_DEVICE Halves operator*(Halves a, Halves b) { return halves(__hmul2_rn(native(a), native(b))); }
QR_DEVICE Halves multiply_add(Halves a, Halves b, Halves c) {
  return halves(__hfma2(native(a), native(b), native(c)));
}
QR_DEVICE Halves magnitude(Halves a) { return halves(__habs2(native(a))); }
QR_DEVICE Halves larger(Halves a, Halves b) { return halves(__hmax2(native(a), native(b))); }
QR_DEVICE Halves smaller(Halves a, Halves b) { return halves(__hmin2(native(a), native(b))); }
QR_DEVICE Halves both_low(Halves a) { return halves(__low2half2(native(a))); }
QR_DEVICE Halves both_high(Halves a) { return halves(__high2half2(native(a))); }

// ---- Odds and ends.

// Each hex digit of the selector picks one byte of the result: 0 to 3 of `low`, 4 to 7 of `high`.
template <uint32_t kSelector>
QR_DEVICE uint32_t pick_bytes(uint32_t low, uint32_t high) {
  return __byte_perm(low, high, kSelector);
}

// max(largest, |value|), or NaN if either is NaN. `largest` must not be negative.
QR_DEVICE float larger_magnitude(float largest, float value) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(largest) : "f"(fabsf(value)));
  return largest;
}

// Good to one unit in the last place, for a normal value with a normal reciprocal.
QR_DEVICE float reciprocal(float value) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

}  // namespace qr::gpu
