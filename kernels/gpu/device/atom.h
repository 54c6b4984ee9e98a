// The types that the shared kernels and each vendor's intrinsics.cuh have in common.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/select/geometry.h"

#define QR_DEVICE __device__ __forceinline__
#define QR_UNROLL _Pragma("unroll")
#define QR_NO_UNROLL _Pragma("unroll 1")
#define QR_PRAGMA(words) _Pragma(#words)
#define QR_UNROLL_BY(count) QR_PRAGMA(unroll count)

namespace qr::gpu {

template <int kWords>
struct Words {
  uint32_t word[kWords];
};

// An atom is the 16 bytes that a thread moves in one access.
using Atom = Words<4>;
static_assert(sizeof(Atom) == kAtomBytes);
inline constexpr uint32_t kLineBytes = 128;

// Memory with a bound: a load past it gives zeros, and a store past it is dropped. All threads of
// a block use the same window, and an access lies wholly inside or outside it.
struct Window {
  std::byte* base;
  uint32_t size_bytes;
};

// Who else touches the memory, which decides how caches may treat it.
enum class Sharing : uint8_t {
  kPrivate,  // this rank's input or output, streamed once
  kBuffer,   // a group buffer, streamed once, which peers read and write
  kStaging,  // staging, which peers read and write over and over
};

struct FloatPair {
  float low;
  float high;
};

// Two f16 values.
struct Halves {
  uint32_t bits;
};

}  // namespace qr::gpu
