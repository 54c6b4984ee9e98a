// What the host passes to the kernels: plain views of memory that host objects own.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/api/permutation.h"
#include "kernels/codec/numbers.h"
#include "kernels/gpu/device/atom.h"
#include "kernels/select/operands.h"
#include "proto/shared/page.h"
#include "proto/shared/staging.h"
#include "proto/wire/plan.h"

namespace qr::gpu {

// One for each thread block. They live on the device and only rise, so a graph can replay a call.
struct alignas(32) Counters {
  uint64_t calls;
  uint64_t steps;
  uint64_t ll_rounds;
  uint64_t last_look;  // when a stalled thread last read the abort flags, in clock ticks
  uint64_t awake_ms_at_stall;
};

// In the rank's private GPU memory. The Counters follow it.
struct alignas(128) LocalState {
  uint32_t failed;
  uint64_t call;  // the number of the call that is running
};

// What every kernel reads comes first, since each line of this costs a miss.
struct KernelArgs {
  uint64_t size_bytes;  // of one share, if input or output has one for each rank
  uint64_t ranks;       // 4 bits for each blockIdx.y: the daemon serves a GPU's ranks in one launch
  // Null under the daemon executor, whose kernels never wait: it launches each step by itself.
  LocalState* state;
  uint32_t only_step;
  bool staging_is_far;
  bool pushes;
  Collective collective;
  Dtype dtype;
  uint8_t root;
  Rule rule;
  Route route;
  StagingLayout layout;
  uint64_t handshake[kHandshakeWords];
  std::byte* staging[kMaxGpuRanks];
  // For the zero-copy protocol of the inline executor, the start of each rank's buffer.
  std::byte* in[kMaxGpuRanks];
  std::byte* out[kMaxGpuRanks];
  Ends ends;
  uint64_t* chunk_inboxes;  // for ChunkNorm
  // For failures.
  GroupPage* page;
  uint64_t timeout_ticks;
  uint64_t least_awake_ms;  // by which RankPage::awake_ms must rise before a wait is overdue
  uint32_t ticks_per_us;
  uint32_t multiprocessors;  // for the host: a larger grid is packed
  uint64_t nan_pattern;
  bool is_unequal;
  // For lossy codecs.
  float sum_unit;
  std::byte* near[kMaxGpuRanks];
  // For an all-to-all, equal or not.
  Extent in_extents[kMaxGpuRanks];
  Extent out_extents[kMaxGpuRanks];
};

// One share's load and store steps, with no exchange between them. It fills with `pattern` instead
// if there is no source, or if the daemon did not finish `ticket`.
struct MoveArgs {
  std::byte* to;
  const std::byte* from;
  uint64_t size_bytes;
  uint64_t pattern = 0;  // 0: write nothing in place of a fill
  const uint64_t* done = nullptr;
  uint64_t ticket = 0;
  Ends ends{};
  uint64_t to_position = 0;
  uint64_t from_position = 0;
  Dtype dtype{};
  bool saturate = false;
  uint64_t* has_failed_call = nullptr;  // set if `done` has not reached `ticket`
};

inline constexpr uint32_t kMoveBlockBytes = 16 * kKiB;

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
