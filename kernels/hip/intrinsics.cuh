// AMD's intrinsics for the shared kernels. cuda/intrinsics.cuh has the same functions.
// docs/amd.md gives the reason for each cache bit and wait.
#pragma once

#include <hip/hip_fp16.h>
#include <hip/hip_runtime.h>

#include <type_traits>

#include "kernels/codec/minifloat.h"
#include "kernels/gpu/device/atom.h"
#include "kernels/hip/runtime.h"

#define QR_KERNEL_ARGUMENT(Type) const Type
// Leaves registers for a second wave on each SIMD, unless a file's kernels would then spill.
#ifndef QR_WAVES_PER_SIMD
#define QR_WAVES_PER_SIMD 2
#endif
#define QR_KERNEL(threads) __global__ __launch_bounds__(threads, QR_WAVES_PER_SIMD)
// Inlined after all: a real call would need a stack, in scratch memory.
#define QR_COLD QR_DEVICE
// Declares a variable in shared memory. Its type comes last.
#define QR_SHARED(name, ...) __shared__ __align__(kLineBytes) std::type_identity_t<__VA_ARGS__> name

namespace qr::gpu {

// ---- Blocks.

using vendor::kMaxPackedBlocks;

QR_DEVICE uint32_t this_block() { return blockIdx.x; }
QR_DEVICE void sync_block() { __syncthreads(); }
QR_DEVICE bool all_of_block(bool mine) { return __syncthreads_and(mine) != 0; }

// ---- Data, through buffer descriptors: the hardware checks each access against the window.

using Vector4 = uint32_t __attribute__((ext_vector_type(4)));
using Vector2 = uint32_t __attribute__((ext_vector_type(2)));

// LLVM's intrinsics by their own names, since clang has builtins for them only from version 19.
#define QR_BUFFER_ACCESS(Type, suffix)                                                       \
  __device__ Type load_##suffix(Vector4 descriptor, uint32_t offset, uint32_t scalar_offset, \
                                int policy) __asm("llvm.amdgcn.raw.buffer.load." #suffix);   \
  __device__ void store_##suffix(Type value, Vector4 descriptor, uint32_t offset,            \
                                 uint32_t scalar_offset,                                     \
                                 int policy) __asm("llvm.amdgcn.raw.buffer.store." #suffix);
QR_BUFFER_ACCESS(Vector4, v4i32)
QR_BUFFER_ACCESS(Vector2, v2i32)
QR_BUFFER_ACCESS(uint32_t, i32)
QR_BUFFER_ACCESS(uint16_t, i16)
QR_BUFFER_ACCESS(uint8_t, i8)
#undef QR_BUFFER_ACCESS

// The cache bits are those that LLVM gives a relaxed atomic access at system scope.
#if defined(__gfx942__) || defined(__gfx950__)
inline constexpr int kSharedLoad = 0b1'0001;  // sc0 sc1
inline constexpr int kSharedStore = 0b1'0001;
inline constexpr uint32_t kRawDescriptor = 0x0002'0000;
#elif defined(__gfx90a__) || !defined(__HIP_DEVICE_COMPILE__)
inline constexpr int kSharedLoad = 0b1;  // glc
inline constexpr int kSharedStore = 0;   // L1 writes through
inline constexpr uint32_t kRawDescriptor = 0x0002'0000;
#elif defined(__GFX11__)
inline constexpr int kSharedLoad = 0b1;  // glc
inline constexpr int kSharedStore = 0;
inline constexpr uint32_t kRawDescriptor = 0x3100'4000;
#else
#error "qreduce knows the memory model of gfx90a, gfx942, gfx950 and gfx11 only"
#endif
inline constexpr int kStreaming = 0b10;  // nt, or slc

// Each window starts at its tile, so the descriptor's 32-bit range serves a message of any size.
QR_DEVICE Vector4 descriptor_of(Window window) {
  const auto address = reinterpret_cast<uintptr_t>(window.base);
  // Without readfirstlane the compiler cannot prove the descriptor uniform, and loops over lanes.
  const auto scalar = [](uint64_t word) -> uint32_t {
    return __builtin_amdgcn_readfirstlane(static_cast<int>(word));
  };
  return {scalar(address), scalar(address >> 32) & 0xffff, scalar(window.size_bytes),
          kRawDescriptor};
}

template <Sharing kSharing, class T>
QR_DEVICE T load(Window window, uint32_t offset) {
  constexpr int kPolicy = kSharing == Sharing::kPrivate ? kStreaming : kSharedLoad;
  const Vector4 from = descriptor_of(window);
  if constexpr (sizeof(T) == 16) {
    return __builtin_bit_cast(T, load_v4i32(from, offset, 0, kPolicy));
  } else if constexpr (sizeof(T) == 8) {
    return __builtin_bit_cast(T, load_v2i32(from, offset, 0, kPolicy));
  } else if constexpr (sizeof(T) == 4) {
    return __builtin_bit_cast(T, load_i32(from, offset, 0, kPolicy));
  } else if constexpr (sizeof(T) == 2) {
    return load_i16(from, offset, 0, kPolicy);
  } else {
    return load_i8(from, offset, 0, kPolicy);
  }
}

template <Sharing kSharing, class T>
QR_DEVICE void store(Window window, uint32_t offset, T value) {
  constexpr int kPolicy = kSharing == Sharing::kPrivate ? kStreaming : kSharedStore;
  const Vector4 to = descriptor_of(window);
  if constexpr (sizeof(T) == 16) {
    store_v4i32(__builtin_bit_cast(Vector4, value), to, offset, 0, kPolicy);
  } else if constexpr (sizeof(T) == 8) {
    store_v2i32(__builtin_bit_cast(Vector2, value), to, offset, 0, kPolicy);
  } else if constexpr (sizeof(T) == 4) {
    store_i32(__builtin_bit_cast(uint32_t, value), to, offset, 0, kPolicy);
  } else if constexpr (sizeof(T) == 2) {
    store_i16(value, to, offset, 0, kPolicy);
  } else {
    store_i8(value, to, offset, 0, kPolicy);
  }
}

// load_at() and store_at() check no bounds. All threads of a warp must pass the same `base`.
template <Sharing kSharing, class T>
QR_DEVICE T load_at(std::byte* base, uint32_t offset, uint32_t further = 0) {
  return load<kSharing, T>({base, ~0U}, offset + further);
}

template <Sharing kSharing, class T>
QR_DEVICE void store_at(std::byte* base, uint32_t offset, uint32_t further, T value) {
  store<kSharing>({base, ~0U}, offset + further, value);
}

template <class T>
QR_DEVICE auto* in_global_memory(T* pointer) {
  return (__attribute__((address_space(1))) T*)pointer;
}

template <size_t kBytes>
using Native = std::conditional_t<
    kBytes == 16, Vector4,
    std::conditional_t<kBytes == 8, Vector2,
                       std::conditional_t<kBytes == 4, uint32_t,
                                          std::conditional_t<kBytes == 2, uint16_t, uint8_t>>>>;

// For a rank's own input and output, where each thread has an address of its own.
template <class T>
QR_DEVICE T load_from(const std::byte* from) {
  return __builtin_bit_cast(T, __builtin_nontemporal_load(in_global_memory(
                                   reinterpret_cast<const Native<sizeof(T)>*>(from))));
}

template <class T>
QR_DEVICE void store_to(std::byte* to, T value) {
  __builtin_nontemporal_store(__builtin_bit_cast(Native<sizeof(T)>, value),
                              in_global_memory(reinterpret_cast<Native<sizeof(T)>*>(to)));
}

// These GPUs have no 16-byte copy to shared memory, so it passes through registers.
QR_DEVICE void start_copy(Atom* to, const std::byte* from, bool exists) {
  *to = exists ? load_from<Atom>(from) : Atom{};
}

// Like load_at(), but into the start of `*to`, in shared memory.
template <Sharing kSharing, class T>
QR_DEVICE void start_copy_at(Atom* to, std::byte* base, uint32_t offset, uint32_t further) {
  const T value = load_at<kSharing, T>(base, offset, further);
  __builtin_memcpy(to, &value, sizeof value);
}

// The launch's dynamic shared memory.
QR_DEVICE Atom* shared_atoms() {
  extern __shared__ Atom launch_atoms[];
  return launch_atoms;
}

QR_DEVICE void commit_copies() {}

template <int kPending>
QR_DEVICE void await_copies() {
  __builtin_amdgcn_fence(__ATOMIC_ACQ_REL, "wavefront");
  __builtin_amdgcn_wave_barrier();
}

// Staging is uncached, so a discard would save no write-back.
inline constexpr bool kCanDiscard = false;
QR_DEVICE void discard_line(std::byte*) {}

// ---- Flags, at system scope. The compiler adds each architecture's write-back and invalidation.

// Called before the block barrier that precedes one thread's release. That release waits only for
// its own wave's accesses, and the barrier waits for none, so each wave waits for its own here.
QR_DEVICE void finish_own_accesses() {
#if defined(__GFX11__)
  asm volatile("s_waitcnt vmcnt(0)\ns_waitcnt_vscnt null, 0" ::: "memory");
#else
  asm volatile("s_waitcnt vmcnt(0)" ::: "memory");
#endif
}

QR_DEVICE uint64_t load_relaxed(const uint64_t* word) {
  return __hip_atomic_load(in_global_memory(word), __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_SYSTEM);
}

// The wait makes the cache invalidation finish before a barrier releases the block's other waves.
QR_DEVICE uint64_t load_acquire(const uint64_t* word) {
  const uint64_t value =
      __hip_atomic_load(in_global_memory(word), __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_SYSTEM);
  finish_own_accesses();
  return value;
}

template <class T>
QR_DEVICE void store_relaxed(T* word, std::type_identity_t<T> value) {
  __hip_atomic_store(in_global_memory(word), value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_SYSTEM);
}

// A fence, a wait and a store, since clang 19 drops a release store's wait for its own write-back.
template <class T>
QR_DEVICE void store_release(T* word, std::type_identity_t<T> value) {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "");
  finish_own_accesses();
  store_relaxed(word, value);
}

// In two halves, for the same reason.
QR_DEVICE void fence() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "");
  finish_own_accesses();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "");
  finish_own_accesses();
}

// Two loads, since 64 bits is the widest access that is documented as atomic.
QR_DEVICE Atom load_word_pair(const std::byte* from) {
  const auto* words = reinterpret_cast<const uint64_t*>(from);
  const uint64_t low = load_relaxed(words);
  const uint64_t high = load_relaxed(words + 1);
  return {{static_cast<uint32_t>(low), static_cast<uint32_t>(low >> 32),
           static_cast<uint32_t>(high), static_cast<uint32_t>(high >> 32)}};
}

QR_DEVICE void store_word_pair(std::byte* to, Atom pair) {
  auto* words = reinterpret_cast<uint64_t*>(to);
  store_relaxed(words, pair.word[0] | uint64_t{pair.word[1]} << 32);
  store_relaxed(words + 1, pair.word[2] | uint64_t{pair.word[3]} << 32);
}

// wall_clock64() runs at a constant rate, unlike clock64().
QR_DEVICE uint64_t clock_ticks() { return wall_clock64(); }

// ---- No launch overlap: a kernel never starts before the previous one has ended.

QR_DEVICE void await_previous_kernel() {}
QR_DEVICE void admit_next_kernel() {}

// ---- Shuffles and votes across up to 32 adjacent lanes, in waves of 32 or 64.

// Within each 32 lanes, a lane reads lane (own & kKeep | kSet) ^ kFlip.
template <int kKeep, int kSet, int kFlip>
QR_DEVICE uint32_t swizzle(uint32_t value) {
  return __builtin_amdgcn_ds_swizzle(static_cast<int>(value), kKeep | kSet << 5 | kFlip << 10);
}

template <int kDistance>
QR_DEVICE uint32_t from_partner(uint32_t value) {
  if constexpr (kDistance > 2) return swizzle<31, 0, kDistance>(value);
  constexpr int kQuad = kDistance == 1 ? 0xb1 : 0x4e;  // quad_perm:[1,0,3,2] or [2,3,0,1]
  return __builtin_amdgcn_mov_dpp(static_cast<int>(value), kQuad, 0xf, 0xf, true);
}

template <int kLane>
QR_DEVICE uint32_t from_lane_of_8(uint32_t value) {
  return swizzle<24, kLane, 0>(value);
}

// All lanes must pass the same `lane`.
QR_DEVICE uint32_t from_lane(uint32_t value, uint32_t lane) {
  return __builtin_amdgcn_readlane(static_cast<int>(value),
                                   __builtin_amdgcn_readfirstlane(static_cast<int>(lane)));
}

QR_DEVICE bool any_of_warp(bool mine) { return __any(mine) != 0; }

QR_DEVICE uint32_t bits_of_8_lanes(bool bit) {
  return static_cast<uint32_t>(__ballot(bit) >> (__lane_id() & ~7U)) & 0xff;
}

// ---- Pairs of 16-bit values. Narrowing rounds to nearest even and gives the canonical NaN.

template <class T>
using Two = T __attribute__((ext_vector_type(2)));

QR_DEVICE FloatPair widen_f16(uint32_t pair) {
  const auto wide = __builtin_convertvector(__builtin_bit_cast(Two<_Float16>, pair), Two<float>);
  return {wide.x, wide.y};
}

// AMD's conversions keep a NaN's sign and payload.
QR_DEVICE uint32_t with_canonical_nans(uint32_t packed, FloatPair pair) {
  const uint32_t low = __builtin_isnan(pair.low) ? 0x7fff : packed & 0xffff;
  const uint32_t high = __builtin_isnan(pair.high) ? 0x7fff'0000 : packed & 0xffff'0000;
  return low | high;
}

// Avoids v_cvt_pkrtz, the packed conversion before gfx950, which rounds toward zero.
QR_DEVICE uint32_t narrow_f16(FloatPair pair) {
  const auto narrow = __builtin_convertvector(Two<float>{pair.low, pair.high}, Two<_Float16>);
  return with_canonical_nans(__builtin_bit_cast(uint32_t, narrow), pair);
}

QR_DEVICE uint32_t narrow_bf16(FloatPair pair) {
#if defined(__gfx950__)
  const auto narrow = __builtin_convertvector(Two<float>{pair.low, pair.high}, Two<__bf16>);
  return with_canonical_nans(__builtin_bit_cast(uint32_t, narrow), pair);
#else
  const auto rounded = [](float value) {
    const auto bits = __builtin_bit_cast(uint32_t, value);
    return bits + 0x7fff + (bits >> 16 & 1);
  };
  return with_canonical_nans(rounded(pair.low) >> 16 | (rounded(pair.high) & 0xffff'0000), pair);
#endif
}

// Returns the two codes in the low two bytes. Avoids gfx942's own conversion, whose E4M3 has a
// different bias and range.
QR_DEVICE uint32_t narrow_e4m3(FloatPair pair) {
  return to_e4m3(pair.low) | uint32_t{to_e4m3(pair.high)} << 8;
}

// ---- Arithmetic on two f16 values at once.

QR_DEVICE Two<_Float16> native(Halves pair) { return __builtin_bit_cast(Two<_Float16>, pair); }
QR_DEVICE Halves halves(Two<_Float16> pair) { return __builtin_bit_cast(Halves, pair); }

// The values must not be NaN.
QR_DEVICE Halves halves(float low, float high) {
  return halves(__builtin_convertvector(Two<float>{low, high}, Two<_Float16>));
}
QR_DEVICE Halves operator-(Halves a) { return halves(-native(a)); }
QR_DEVICE Halves operator+(Halves a, Halves b) { return halves(native(a) + native(b)); }
QR_DEVICE Halves operator-(Halves a, Halves b) { return halves(native(a) - native(b)); }
QR_DEVICE Halves operator*(Halves a, Halves b) { return halves(native(a) * native(b)); }
QR_DEVICE Halves multiply_add(Halves a, Halves b, Halves c) {
  return halves(__ocml_fma_2f16(native(a), native(b), native(c)));
}
QR_DEVICE Halves magnitude(Halves a) { return {a.bits & 0x7fff'7fff}; }
QR_DEVICE Halves larger(Halves a, Halves b) {
  return halves(__builtin_elementwise_max(native(a), native(b)));
}
QR_DEVICE Halves smaller(Halves a, Halves b) {
  return halves(__builtin_elementwise_min(native(a), native(b)));
}
QR_DEVICE Halves both_low(Halves a) { return halves(native(a).xx); }
QR_DEVICE Halves both_high(Halves a) { return halves(native(a).yy); }

// ---- Odds and ends.

// Each hex digit of the selector picks one byte of the result: 0 to 3 of `low`, 4 to 7 of `high`.
template <uint32_t kSelector>
QR_DEVICE uint32_t pick_bytes(uint32_t low, uint32_t high) {
  constexpr uint32_t kSpread = (kSelector & 7) | (kSelector & 0x70) << 4 |
                               (kSelector & 0x700) << 8 | (kSelector & 0x7000) << 12;
  return __builtin_amdgcn_perm(high, low, kSpread);
}

// max(largest, |value|), or NaN if either is NaN. `largest` must not be negative.
QR_DEVICE float larger_magnitude(float largest, float value) {
  return __uint_as_float(max(__float_as_uint(largest), __float_as_uint(value) & 0x7fff'ffff));
}

// Good to one unit in the last place, for a normal value with a normal reciprocal.
QR_DEVICE float reciprocal(float value) { return __builtin_amdgcn_rcpf(value); }

}  // namespace qr::gpu
