// The kernels that need no peer, and their arguments.
#pragma once

#include "kernels/api/permutation.h"
#include "kernels/select/geometry.h"
#include "kernels/select/operands.h"
#include "proto/wire/types.h"

namespace qr::gpu {

enum class LocalKernel : uint8_t {
  kMove,
  kCopyWord,
  // These two kinds go in the order of Dtype.
  kNormF16,
  kNormBf16,
  kNormF32,
  kSlabsF16,  // takes MoveArgs, for aligned slabs of whole atoms
  kSlabsBf16,
  kSlabsF32,
  kPermuteAtoms,      // for aligned rows of whole atoms
  kPermuteShortRows,  // the same, through shared memory
  kPermuteBytes,      // for less than 2 GiB
  kPermuteManyBytes,
  kSwapAtoms,
  kSwapWords,
  kSwapBytes,
  kCount,
};

// The host's address for it, to launch it by.
const void* address_of(LocalKernel kernel);

// What a block takes at a time.
inline constexpr uint32_t kMoveBlockBytes = 16 * kKiB;
inline constexpr uint32_t kSlabsBlockBytes = kPassBytes;
inline constexpr uint32_t kPermuteBlockBytes = 4 * kPassBytes;

// One share's prologue and epilogue, with no exchange between them. It fills with `pattern` instead
// if there is no source, or if the daemon did not finish `ticket`.
struct MoveArgs {
  std::byte* to;
  const std::byte* from;
  uint64_t size_bytes;
  uint64_t pattern = 0;  // 0: write nothing in place of a fill
  const uint64_t* done = nullptr;
  uint64_t ticket = 0;
  Prologue prologue{};
  Epilogue epilogue{};
  uint64_t to_position = 0;
  uint64_t from_position = 0;
  Dtype dtype{};
  bool saturate = false;
  uint64_t* has_failed_call = nullptr;  // set if `done` has not reached `ticket`
};

struct CopyWordArgs {
  uint64_t* to;
  const uint64_t* from;  // if null, it stores `value`
  uint64_t value = 0;
};

struct NormArgs {
  Norm norm;
  const std::byte* sums;  // if not null, the residual has yet to be added to these
  std::byte* new_residual;
  uint64_t rows;
  bool saturate;
};

struct SwapArgs {
  Permutation permutation;
  uint32_t round;
  uint32_t rows;        // that a block takes at a time,
  uint32_t part_bytes;  // and how much of each
};

}  // namespace qr::gpu
