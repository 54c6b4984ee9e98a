// The layout of one rank's staging memory. It follows from the plan alone, never from a message.
//
// Each thread block has a channel of its own, and talks only to the same block of its peers.
#pragma once

#include <algorithm>
#include <cstdint>

#include "proto/base/limits.h"
#include "proto/wire/plan.h"

namespace qr {

// A step writes one area while slower peers may still read the two before it.
inline constexpr uint32_t kRingDepth = 3;

// Bytes of input in one slot of the LL protocol. The flags double it on the wire.
inline constexpr uint32_t kLlShareBytes = 4 * kKiB;
inline constexpr uint32_t kLlSlotBytes = 2 * kLlShareBytes;

// A lossy share is a whole number of rows of this many values. A row's scales fill a cache line.
inline constexpr uint32_t kCodecRowValues = 2048;

// What a rank says at the start of a call: its signature, then where its input and output lie.
inline constexpr int kInOffsetWord = kSignatureWords;
inline constexpr int kOutOffsetWord = kSignatureWords + 1;
inline constexpr int kHandshakeWords = kSignatureWords + 2;
inline constexpr int kHandshakeStride = 8;

// One per channel. The writer of each entry is the rank that indexes it.
struct Mailbox {
  uint64_t steps[kMaxGpuRanks];
  uint64_t probes[kMaxGpuRanks];  // channel 0 only, at join
  // Two sets, used in turn: a peer may be one call ahead, never two.
  uint64_t handshakes[2][kMaxGpuRanks][kHandshakeStride];
};
static_assert(sizeof(Mailbox) == 2304);

struct StagingLayout {
  uint32_t ll_offset;
  uint32_t ll_channel_bytes;  // [turn][shares, sums][source]
  uint32_t ring_offset;
  uint32_t ring_channel_bytes;  // [step % kRingDepth][source]
  uint32_t area_slots;          // of one step: W, and W more for sums that are pushed
  uint32_t slot_bytes;
  uint64_t size_bytes;
  uint64_t near_bytes;  // of private GPU memory: [block][step % kRingDepth]
};

constexpr bool has_ll_protocol(const Plan& plan) {
  return plan.executor == Executor::kInline && plan.backend != BackendKind::kCpu;
}

// If so, even a rank's own staging lies across PCIe. A rank then keeps a near copy of what it has
// encoded for all, since it must decode that too.
constexpr bool staging_is_far(const Plan& plan) {
  return plan.link == LinkKind::kHost && plan.backend != BackendKind::kCpu;
}

// A slot holds an exact share, or as many q8 values as that has bytes. Where the link is fast,
// though, a codec's step needs more of them to hide its arithmetic.
constexpr uint32_t slot_bytes(const Plan& plan) {
  const uint32_t least = plan.link == LinkKind::kPeer ? 9 * kCodecRowValues : 0;
  return std::max(plan.tuning.share_bytes, least) / 16 * 17;
}

// As many as a slot holds, in whole passes of a block if that is not too few.
constexpr uint32_t codec_share_values(const Plan& plan, Codec codec) {
  constexpr uint32_t kPassValues = 4 * kCodecRowValues;
  const uint32_t values = slot_bytes(plan) * 16 / (2 * bits_of(codec) + 1);
  return values - values % (values >= 2 * kPassValues ? kPassValues : kCodecRowValues);
}

constexpr StagingLayout staging_layout(const Plan& plan) {
  const uint64_t blocks = plan.tuning.blocks;
  const uint64_t ll_offset = round_up<uint64_t>(blocks * sizeof(Mailbox), 4 * kKiB);
  const uint32_t ll_channel = has_ll_protocol(plan) ? 4 * plan.world * kLlSlotBytes : 0;
  const uint64_t ring_offset = ll_offset + blocks * ll_channel;
  const uint32_t slot = slot_bytes(plan);
  const uint32_t area_slots = plan.tuning.pushes != 0 ? 2 * plan.world : plan.world;
  const uint32_t ring_channel = kRingDepth * area_slots * slot;
  return {
      .ll_offset = static_cast<uint32_t>(ll_offset),
      .ll_channel_bytes = ll_channel,
      .ring_offset = static_cast<uint32_t>(ring_offset),
      .ring_channel_bytes = ring_channel,
      .area_slots = area_slots,
      .slot_bytes = slot,
      .size_bytes = ring_offset + blocks * ring_channel,
      .near_bytes = staging_is_far(plan) ? blocks * kRingDepth * slot : 0,
  };
}

// What a group adds to each rank's memory.
constexpr uint64_t added_bytes(const Plan& plan) {
  const StagingLayout layout = staging_layout(plan);
  return layout.size_bytes + layout.near_bytes + plan.bounce_bytes;
}

// The largest count that fits the bounce buffer. Codecs' blocks and the shares' alignment survive
// the cut.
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
