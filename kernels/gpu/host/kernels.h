// The host addresses of the kernels, to launch them by.
#pragma once

#include "kernels/gpu/protocol/arguments.h"

namespace qr::gpu {

// What a kernel's load and store steps must be able to do, beyond the collective's own layout.
enum class Fusion : uint8_t {
  kNone,
  kSlabs,  // aligned split-K slabs of whole atoms
  kNorm,   // aligned rows, on a route that suits them
  kAny,    // any slabs and any residual, but no more of a norm
};

struct KernelChoice {
  Collective collective;
  Dtype dtype;
  Rule rule;
  Algorithm algorithm;
  Protocol protocol;
  Fusion fusion;
};

// All-reduce, reduce, barrier, and reduce-scatter on group buffers.
const void* exact_kernel(const KernelChoice& choice);
// The other collectives.
const void* share_kernel(const KernelChoice& choice);
// For kSlabs and kNorm. Null if this all-reduce has none.
const void* fused_kernel(const KernelChoice& choice);
const void* lossy_kernel(Dtype dtype, Codec codec);

// These need no peer. The bytes are what a block takes at a time.
const void* move_kernel();
const void* copy_word_kernel();
const void* norm_kernel(Dtype dtype);
const void* slabs_kernel(Dtype dtype);  // takes MoveArgs, for aligned slabs of whole atoms
inline constexpr uint32_t kSlabsBlockBytes = kThreads * kAtomBytes;
// The first two are for aligned rows of whole atoms, and kBytes for less than 2 GiB.
enum class PermuteBy : uint8_t { kAtoms, kShortRows, kBytes, kManyBytes };
const void* permute_kernel(PermuteBy way);
inline constexpr uint32_t kPermuteBlockBytes = 4 * kThreads * kAtomBytes;
const void* swap_kernel(uint32_t unit_bytes);

}  // namespace qr::gpu
