// The sizes that routes, the kernel table and the GPU kernels must agree on.
#pragma once

#include "proto/base/limits.h"

namespace qr {

inline constexpr uint32_t kThreads = 256;  // of a collective's thread block

// What a thread moves in one access. The access of 32 adjacent threads is a chunk, and that of a
// whole block a pass.
inline constexpr uint32_t kAtomBytes = 16;
inline constexpr uint32_t kChunkBytes = 32 * kAtomBytes;
inline constexpr uint32_t kPassBytes = kThreads * kAtomBytes;

// A rank below 2 · world, as one of the group.
constexpr uint32_t wrapped(uint32_t rank, uint32_t world) {
  return rank < world ? rank : rank - world;
}

// The largest tile of a fused LL kernel, and of a one-shot kernel with a fused norm.
inline constexpr uint32_t kSmallTileBytes = 16 * kKiB;

// The most chunks in a row, or in a tile, of a fused norm; and in the whole message under LL.
inline constexpr uint32_t kNormRowChunks = 64;
inline constexpr uint32_t kNormLlChunks = 1024;

}  // namespace qr
