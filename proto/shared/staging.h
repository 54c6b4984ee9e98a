// The layout of one rank's staging memory, the scratch space through which ranks exchange data. It
// is computed from the plan alone, never taken from a message.
//
// Each thread block has its own part of it, and talks only to the same block of its peers.
#pragma once

#include <algorithm>
#include <cstdint>

#include "proto/base/limits.h"
#include "proto/shared/cpu_staging.h"
#include "proto/wire/plan.h"

namespace qr {

// The Simple protocol's ring has this many areas: a step writes one while slower peers may still
// read the previous two.
inline constexpr uint32_t kRingDepth = 3;

// Bytes of input in one slot of the LL protocol. Its inline flags double the size on the wire.
inline constexpr uint32_t kLlShareBytes = 4 * kKiB;
inline constexpr uint32_t kLlSlotBytes = 2 * kLlShareBytes;

// Word indices in the handshake that opens a call. Ranks compare the first words, which are the
// signatures of the call and of its route. The rest are a zero-copy call's input and output offsets
// within their group buffers. A lossy call has its row length in place of the first.
inline constexpr int kRouteWord = kSignatureWords;
inline constexpr int kComparedWords = kRouteWord + 1;
inline constexpr int kInOffsetWord = kComparedWords;
inline constexpr int kRowLengthWord = kInOffsetWord;
inline constexpr int kOutOffsetWord = kComparedWords + 1;
inline constexpr int kHandshakeWords = kComparedWords + 2;
inline constexpr int kHandshakeStride = 8;

// The flags of one thread block. Entry r of each array is written only by rank r.
struct Mailbox {
  uint64_t steps[kMaxGpuRanks];
  uint64_t probes[kMaxGpuRanks];  // block 0 only: test writes that check the link at the join
  // Two sets, used in turn: a peer may be one call ahead, never two.
  uint64_t handshakes[2][kMaxGpuRanks][kHandshakeStride];
};
static_assert(sizeof(Mailbox) == 2304);

// In order: a Mailbox for each block, the offers for column scales, the LL slots of the first
// blocks, the ring of each block, and perhaps the rank's state.
struct StagingLayout {
  uint32_t ll_offset;
  uint32_t ll_block_bytes;  // [exchange % 2][sender]
  uint32_t ring_offset;
  uint32_t ring_block_bytes;  // [step % kRingDepth][slot]
  uint32_t area_slots;        // slots per step: the world size, or twice that if sums are pushed
  uint32_t slot_bytes;
  uint32_t offers_offset;  // the rank's own; if the link pushes, every rank's
};

constexpr uint32_t mailboxes_bytes(const Plan& plan) {
  return round_up<uint64_t>(plan.tuning.blocks * sizeof(Mailbox), 4 * kKiB);
}

constexpr uint32_t ll_offset(const Plan& plan) {
  const uint32_t offers = plan.link.pushes ? plan.world : 1;
  return mailboxes_bytes(plan) + (has_column_scales(plan) ? offers * kMaxScaledColumns : 0);
}

constexpr uint32_t ll_block_bytes(const Plan& plan) {
  return launches_inline(plan) ? (can_park(plan) ? 2 : 4) * plan.world * kLlSlotBytes : 0;
}

// How many blocks have LL slots. More would leave too little of the staging to the ring.
constexpr uint32_t ll_blocks(const Plan& plan) {
  return can_park(plan) ? std::min(plan.tuning.blocks, 128 / plan.world) : plan.tuning.blocks;
}

constexpr uint32_t ring_offset(const Plan& plan) {
  return ll_offset(plan) + ll_blocks(plan) * ll_block_bytes(plan);
}

constexpr uint32_t area_slots(const Plan& plan) { return (plan.link.pushes ? 2 : 1) * plan.world; }

// The largest share_bytes with which the staging has its usual size.
constexpr uint32_t usual_share_room(const Plan& plan) {
  const uint64_t blocks = plan.tuning.blocks;
  const uint64_t taken = std::min<uint64_t>(kUsualStagingBytes, ring_offset(plan));
  const uint64_t slot = (kUsualStagingBytes - taken) / (blocks * kRingDepth * area_slots(plan));
  return slot / 17 * 16 / kCodecRowValues * kCodecRowValues;
}

// A slot holds share_bytes of exact data, or that many q8 values with their scales. On a fast link
// a codec needs more values per step to hide its arithmetic, so there a slot grows if it has room.
constexpr uint32_t slot_bytes(const Plan& plan) {
  uint32_t least = plan.link.stages_on_gpus ? 9 * kCodecRowValues : 0;
  if (launches_inline(plan) && can_park(plan)) least = std::min(least, usual_share_room(plan));
  return std::max(plan.tuning.share_bytes, least) / 16 * 17;
}

// How many encoded values go in one slot: a multiple of what a thread block handles in one pass, or
// of one codec row if fewer than two passes fit.
constexpr uint32_t codec_share_values(const Plan& plan, Codec codec) {
  constexpr uint32_t kPassValues = 4 * kCodecRowValues;
  const uint32_t values = slot_bytes(plan) * 16 / bytes_of_16_values(codec);
  return values - values % (values >= 2 * kPassValues ? kPassValues : kCodecRowValues);
}

constexpr StagingLayout staging_layout(const Plan& plan) {
  return {
      .ll_offset = ll_offset(plan),
      .ll_block_bytes = ll_block_bytes(plan),
      .ring_offset = ring_offset(plan),
      .ring_block_bytes = kRingDepth * area_slots(plan) * slot_bytes(plan),
      .area_slots = area_slots(plan),
      .slot_bytes = slot_bytes(plan),
      .offers_offset = mailboxes_bytes(plan),
  };
}

constexpr uint64_t ring_end(const Plan& plan) {
  const StagingLayout layout = staging_layout(plan);
  return layout.ring_offset + uint64_t{plan.tuning.blocks} * layout.ring_block_bytes;
}

constexpr uint64_t after_ring(const Plan& plan) { return round_up(ring_end(plan), 4 * kKiB); }

// CUDA shares memory in units of 2 MiB, so there the rank's state fills what the ring leaves over.
constexpr bool holds_rank_state(const Plan& plan) {
  return launches_inline(plan) && can_park(plan) && plan.link.stages_on_gpus &&
         plan.backend == BackendKind::kCuda;
}

constexpr uint64_t staging_bytes(const Plan& plan) {
  if (holds_rank_state(plan)) return after_ring(plan) + kRankStateBytes;
  const uint64_t more = cpu_staging_bytes(plan);
  return more != 0 ? after_ring(plan) + more : ring_end(plan);
}

// A rank also decodes the data that it encoded for all ranks. If its staging is across PCIe, it
// reads a copy in private GPU memory instead, with one slot per thread block and ring area.
constexpr uint64_t local_copy_bytes(const Plan& plan) {
  if (!plan.link.staging_is_remote) return 0;
  return uint64_t{plan.tuning.blocks} * kRingDepth * slot_bytes(plan);
}

// What a group adds to each rank's memory.
constexpr uint64_t added_bytes(const Plan& plan) {
  return staging_bytes(plan) + local_copy_bytes(plan) + plan.bounce_bytes;
}

// The largest count that fits the bounce buffer. It is a whole number of a codec's blocks, so that
// cutting a call into such pieces changes no result.
inline uint64_t bounce_count(const Plan& plan, const Call& call) {
  constexpr uint64_t kUnit = 256;
  const uint64_t shares =
      is_sharded(call.collective) ? call.in_shares(plan.world) + call.out_shares(plan.world) : 1;
  const uint64_t carried = call.has_feedback ? call.in_shares(plan.world) : 0;
  return plan.bounce_bytes / (shares + carried) / size_of(call.dtype) / kUnit * kUnit;
}

// The offset of a piece's output in the bounce buffer. The piece's input is at offset 0.
inline uint64_t bounce_out_offset(const Call& piece, uint32_t world) {
  if (!is_sharded(piece.collective)) return 0;
  return round_up<uint64_t>(piece.size_bytes() * piece.in_shares(world), 256);
}

inline uint64_t bounce_carry_offset(const Call& piece, uint32_t world) {
  return round_up<uint64_t>(bounce_out_offset(piece, world) + piece.size_bytes(), 256);
}

}  // namespace qr
