// The layout of one rank's staging memory. It follows from the plan alone, never from a message.
//
// Each thread block has its own part of it, and talks only to the same block of its peers.
#pragma once

#include <algorithm>
#include <cstdint>

#include "proto/base/limits.h"
#include "proto/wire/plan.h"

namespace qr {

// A step writes one area of the ring while slower peers may still read the two before it.
inline constexpr uint32_t kRingDepth = 3;

// Bytes of input in one slot of the LL protocol. The flags double it on the wire.
inline constexpr uint32_t kLlShareBytes = 4 * kKiB;
inline constexpr uint32_t kLlSlotBytes = 2 * kLlShareBytes;

// The handshake that opens a call. Ranks compare its first words: the signatures of the call and of
// its route. The rest say where a zero-copy call's input and output lie in their buffers.
inline constexpr int kRouteWord = kSignatureWords;
inline constexpr int kComparedWords = kRouteWord + 1;
inline constexpr int kInOffsetWord = kComparedWords;
inline constexpr int kOutOffsetWord = kComparedWords + 1;
inline constexpr int kHandshakeWords = kComparedWords + 2;
inline constexpr int kHandshakeStride = 8;

// The flags of one thread block. The writer of each entry is the rank that indexes it.
struct Mailbox {
  uint64_t steps[kMaxGpuRanks];
  uint64_t probes[kMaxGpuRanks];  // block 0 only, at the join
  // Two sets, used in turn: a peer may be one call ahead, never two.
  uint64_t handshakes[2][kMaxGpuRanks][kHandshakeStride];
};
static_assert(sizeof(Mailbox) == 2304);

// In order: a Mailbox for each block, the LL slots of each block, and the ring of each block.
struct StagingLayout {
  uint32_t ll_offset;
  uint32_t ll_block_bytes;  // [round % 2][shares, sums][sender]
  uint32_t ring_offset;
  uint32_t ring_block_bytes;  // [step % kRingDepth][slot]
  uint32_t area_slots;        // of one step: W, and W more for sums that are pushed
  uint32_t slot_bytes;
};

// A slot holds an exact share, or as many q8 values as that has bytes. On a fast link a codec's
// step needs more values to hide its arithmetic, so there a slot has a minimum size.
constexpr uint32_t slot_bytes(const Plan& plan) {
  const uint32_t least = plan.link.stages_on_gpus ? 9 * kCodecRowValues : 0;
  return std::max(plan.tuning.share_bytes, least) / 16 * 17;
}

// How many of a codec's values go in one slot: whole passes of a block, unless few would fit.
constexpr uint32_t codec_share_values(const Plan& plan, Codec codec) {
  constexpr uint32_t kPassValues = 4 * kCodecRowValues;
  const uint32_t values = slot_bytes(plan) * 16 / bytes_of_16_values(codec);
  return values - values % (values >= 2 * kPassValues ? kPassValues : kCodecRowValues);
}

constexpr StagingLayout staging_layout(const Plan& plan) {
  const uint64_t blocks = plan.tuning.blocks;
  const uint64_t ll_offset = round_up<uint64_t>(blocks * sizeof(Mailbox), 4 * kKiB);
  const uint32_t ll_block_bytes = launches_inline(plan) ? 4 * plan.world * kLlSlotBytes : 0;
  const uint32_t area_slots = plan.link.pushes ? 2 * plan.world : plan.world;
  return {
      .ll_offset = static_cast<uint32_t>(ll_offset),
      .ll_block_bytes = ll_block_bytes,
      .ring_offset = static_cast<uint32_t>(ll_offset + blocks * ll_block_bytes),
      .ring_block_bytes = kRingDepth * area_slots * slot_bytes(plan),
      .area_slots = area_slots,
      .slot_bytes = slot_bytes(plan),
  };
}

constexpr uint64_t staging_bytes(const Plan& plan) {
  const StagingLayout layout = staging_layout(plan);
  return layout.ring_offset + uint64_t{plan.tuning.blocks} * layout.ring_block_bytes;
}

// A rank must also decode what it has encoded for all. Where its staging is remote, it reads that
// from a copy in private GPU memory, with a slot for each block and area of the ring.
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
  return plan.bounce_bytes / shares / size_of(call.dtype) / kUnit * kUnit;
}

// Where the output of such a piece lies in that buffer. Its input is at the start.
inline uint64_t bounce_out_offset(const Call& piece, uint32_t world) {
  if (!is_sharded(piece.collective)) return 0;
  return round_up<uint64_t>(piece.size_bytes() * piece.in_shares(world), 256);
}

}  // namespace qr
