// The kernels that route tokens to experts, and their arguments.
//
// An exchange is three kernels: a wide one that sends, one block that exchanges the handshakes, and
// a wide one that receives. Only that block ever waits, so the others may have any number of
// blocks.
#pragma once

#include <span>

#include "kernels/api/experts.h"
#include "kernels/gpu/channel/group_view.h"

namespace qr::gpu {

// A "team" of threads handles one part of a row at a time. It is a whole number of warps.
inline constexpr uint32_t kTeamThreads = 64;
inline constexpr uint32_t kExactPartBytes = 4096;
// A short batch is summed in smaller parts, since its time is that of one team.
inline constexpr uint32_t kShortSumPartBytes = 1024;

// In private GPU memory: what the handshake's kernel leaves for the others.
struct ExpertState {
  uint64_t exchanges;
  uint32_t most_tokens;
  uint32_t tokens[kMaxGpuRanks];
  uint64_t rows_offsets[kMaxGpuRanks];
  // By [rank][local expert], for that rank's first token: its row, and its Origin in the route.
  Origin firsts[kMaxExperts];
};

struct ExpertArgs {
  ExpertState* state;
  ExpertShape shape;
  InboxLayout layout;
  ExpertCall call;
  uint32_t rank;
  uint32_t parts;  // of a row
  bool signals;    // these two are for the handshake's kernel
  bool waits;
  std::byte* inboxes[kMaxGpuRanks];
  std::byte* rows_buffer[kMaxGpuRanks];
  GroupView group;
};

// For one format on the wire.
struct ExpertKernels {
  const void* send;
  const void* spread;  // ends a dispatch
  const void* sum;     // ends a combine
};

// By codec. kAuto's place has FP8 with a scale for each group.
std::span<const ExpertKernels> expert_kernels();
const void* expert_short_sum_address();
const void* expert_handshake_address();

}  // namespace qr::gpu
