// A connection: the memory through which two ranks send each other messages. The daemon allocates
// it when one of them first asks, with a part for each, into which the other writes.
//
// Each direction is a "flow". Its messages travel in pieces, in order, through FIFOs. A flow
// between GPU kernels has a FIFO for each of several thread blocks. A flow that the host drives has
// one.
#pragma once

#include <algorithm>
#include <cstdint>

#include "proto/wire/plan.h"

namespace qr {

// Gathers and scatters have connections of their own, so that they never meet the user's messages.
enum class Purpose : uint8_t { kMessages, kShares };
inline constexpr uint32_t kPurposes = 2;

inline constexpr uint32_t kFlowDepth = 4;

// Step s of a FIFO uses slot s % kFlowDepth. Steps are counted in 32 bits, and wrap.
struct FifoFlags {
  alignas(64) uint64_t headers[kFlowDepth];  // writer: the sender, once the slot is full
  alignas(64) uint64_t taken;                // writer: the receiver; the steps that it has read
};
static_assert(sizeof(FifoFlags) == 128);

constexpr bool has_room(uint32_t step, uint64_t taken) {
  return step - static_cast<uint32_t>(taken) < kFlowDepth;
}

inline constexpr uint64_t kMaxSendBytes = (uint64_t{1} << 40) - 1;

// What the two ends of a message must agree on. It goes with every piece.
struct Header {
  uint64_t bits;  // from the top: 8 for the step, 3 for the type, 13 for the stamp, and the size

  // The stamp tells one gather or scatter from another.
  static constexpr Header of(Dtype dtype, uint64_t size_bytes, uint64_t stamp) {
    return {static_cast<uint64_t>(dtype) << 53 | stamp % 8192 << 40 | size_bytes};
  }
  constexpr Header at(uint32_t step) const { return {uint64_t{step + 1} << 56 | bits}; }
  constexpr bool is_at(uint32_t step) const { return bits >> 56 == ((step + 1) & 0xff); }
  constexpr Dtype dtype() const { return static_cast<Dtype>(bits >> 53 & 7); }
  constexpr uint64_t size_bytes() const { return bits & kMaxSendBytes; }
};

// ---- Between kernels. A part has each channel's FifoFlags, then their LL slots, then their slots.
// In those flags, `headers` belongs to the flow that comes in, and `taken` to the one that goes
// out.

inline constexpr uint32_t kMaxMessageChannels = 32;
inline constexpr uint32_t kLlPieceBytes = 4 * kKiB;  // its inline flags double that
inline constexpr uint32_t kKernelPieceBytes = 48 * kKiB;

// Half of the blocks, so that a rank can send and receive at once.
constexpr uint32_t message_channels(const Plan& plan) {
  return std::clamp(plan.tuning.blocks / 2, 1U, plan.link.crosses_pcie ? 8 : kMaxMessageChannels);
}

constexpr uint32_t ll_piece_offset(uint32_t channel, uint32_t step) {
  return kMaxMessageChannels * sizeof(FifoFlags) +
         (channel * kFlowDepth + step % kFlowDepth) * 2 * kLlPieceBytes;
}

// All that comes before the slots holds flags, and must start as zeros.
constexpr uint32_t flagged_bytes(uint32_t channels) { return ll_piece_offset(channels, 0); }

constexpr uint32_t piece_offset(uint32_t channels, uint32_t channel, uint32_t step) {
  return flagged_bytes(channels) + (channel * kFlowDepth + step % kFlowDepth) * kKernelPieceBytes;
}

// ---- Driven by the host: on the CPU, and on GPUs whose kernels must not wait. A part has only
// slots, and the flags lie in the group page.

// A CPU's FIFO stays in its cache. A GPU's piece costs a round trip to the host.
constexpr uint32_t host_piece_bytes(const Plan& plan) {
  return plan.backend == BackendKind::kCpu ? 64 * kKiB : 4 * kMiB;
}

constexpr uint64_t connection_part_bytes(const Plan& plan) {
  if (!launches_inline(plan)) return uint64_t{kFlowDepth} * host_piece_bytes(plan);
  return piece_offset(message_channels(plan), message_channels(plan), 0);
}

}  // namespace qr
