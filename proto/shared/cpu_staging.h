// What follows the ring in the staging of a CPU rank that runs its own calls: flags, and a FIFO to
// each peer. The rank alone writes all of it.
#pragma once

#include <algorithm>
#include <bit>

#include "proto/shared/page.h"
#include "proto/wire/plan.h"

namespace qr {

// Cores fetch cache lines in pairs, so words with different readers stay this far apart.
inline constexpr size_t kLinePairBytes = 2 * kCacheLineBytes;

// One message of a FIFO. Short data lies beside the flag, and so arrives with it. Longer data lies
// in the FIFO's slot of the same index.
struct alignas(kLinePairBytes) FifoEntry {
  uint32_t flag;  // written last
  uint32_t tag;
  uint64_t value;
  std::byte data[kLinePairBytes - 16];
};
static_assert(sizeof(FifoEntry) == kLinePairBytes);

inline constexpr uint32_t kFifoDepth = 16;

// The slot of the FIFO that all peers read, which limits the data of a handshake too.
inline constexpr uint32_t kBroadcastSlotBytes = 16 * kKiB;

// The slot of a FIFO to one peer. A rank's FIFOs hold at most 2 MiB together.
constexpr uint32_t pair_slot_bytes(uint32_t world) {
  return std::min<uint32_t>(128 * kKiB / std::bit_ceil(world), kBroadcastSlotBytes);
}

// What a peer needs to read this rank's own memory. All zero unless the rank allows it.
struct ProcessCard {
  uint64_t pid_namespace;  // its inode
  int32_t pid;
  int32_t heap_fd;
  uint64_t heap_inode;
  // A random word in the process, which tells it from a later one with the same pid.
  uint64_t token_address;
  uint64_t token;
  // Filled in once the rank has tried these on every peer.
  uint32_t can_read;
  uint32_t can_map;
};

struct CpuFlags {
  struct alignas(kLinePairBytes) Steps {
    uint64_t count;
  };
  Steps steps[kMaxThreads];  // pipeline steps that each thread has finished
  // How many messages this rank has taken from each rank's FIFO to it, and from its FIFO to all.
  alignas(kLinePairBytes) uint64_t taken[2][kMaxRanks];
  alignas(kLinePairBytes) ProcessCard card;
  // A leader's answer to a handshake. `value` is the handshake's number, and is written last.
  FifoEntry verdict;
  std::byte verdict_data[kBroadcastSlotBytes];
  // By peer. The rank's own index is its FIFO to all.
  FifoEntry fifos[kMaxRanks][kFifoDepth];
};
static_assert(sizeof(CpuFlags) == 156'928);

// The FIFOs' slots follow CpuFlags: first those of the FIFO to all, and then each peer's.
constexpr uint64_t fifo_slots_offset(uint32_t world, uint32_t fifos_before) {
  const uint64_t start = round_up<uint64_t>(sizeof(CpuFlags), 4 * kKiB);
  if (fifos_before == 0) return start;
  return start +
         kFifoDepth * (kBroadcastSlotBytes + (fifos_before - 1ULL) * pair_slot_bytes(world));
}

constexpr uint64_t cpu_staging_bytes(const Plan& plan) {
  const bool has_fifos = runs_inline_on_cpu(plan) && plan.version > 1;
  return has_fifos ? fifo_slots_offset(plan.world, 1 + plan.world) : 0;
}

}  // namespace qr
