// The kernels that send and receive, and their arguments.
#pragma once

#include "kernels/api/messages.h"
#include "kernels/gpu/channel/group_view.h"

namespace qr::gpu {

inline constexpr uint32_t kMaxLaunchedMessages = 32;
inline constexpr uint32_t kMaxFlows = 2 * (kMaxGpuRanks - 1);
inline constexpr uint32_t kMaxMessageBlocks = 2 * kMaxMessageChannels;

// Where one channel of a flow stands. It lives on the GPU, so that a graph can replay a message.
struct alignas(16) Cursor {
  uint32_t steps;
  uint32_t ll_steps;
  // Within the running launch, and else 0.
  uint32_t message;
  uint32_t round;
};

// In private GPU memory. Only one kernel at a time uses a flow.
struct FlowState {
  Cursor cursors[kMaxMessageChannels];
  Stall stalls[kMaxMessageChannels];
  // Of the kernel whose first flow this is.
  uint32_t parked_blocks;
  uint32_t parked_jobs[kMaxMessageBlocks];
};

// Piece i takes channel i % channels.
struct MessageView {
  std::byte* data;
  Header header;
  uint32_t piece_bytes;  // kLlPieceBytes under LL, and else more
  uint32_t pieces;       // an empty message has one
};

struct FlowView {
  std::byte* own;  // the parts of the connection
  std::byte* peers;
  FlowState* state;
  uint16_t first_job;
  uint16_t end_job;
  uint8_t first_message;
  uint8_t end_message;
  uint8_t peer;
  bool sends;
};

// A "job" is one channel of one flow. Block b runs the jobs b, b + blocks, and so on.
struct MessageArgs {
  const RankState* state;  // as in `group`, which only a stalled wait reads
  uint32_t channels;
  uint32_t jobs;
  uint32_t blocks;
  FlowView flows[kMaxFlows];
  MessageView messages[kMaxLaunchedMessages];
  GroupView group;
};

struct OrderedCopyArgs {
  const CopyOrder* order;
};

const void* messages_address();
// One block that waits for the first piece of the first flow, which must receive.
const void* message_gate_address();
const void* ordered_copy_address();

}  // namespace qr::gpu
