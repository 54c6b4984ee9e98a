// One thread's state during a collective: the two views, its rank, and its block's counters.
#pragma once

#include "kernels/gpu/channel/peer_channel.cuh"
#include "kernels/gpu/protocol/call_view.h"

namespace qr::gpu {

// Which block's part of a call the threads run. It is their own, unless they are the keeper's.
struct Part {
  uint32_t block;
  uint32_t first_step = 0;  // later if it was parked under way
  bool is_kept = false;
};

struct Context : Waiter {
  const KernelArgs& args;
  const GroupView& group;
  const CallView& call;
  const Part part;
  const uint32_t rank;
  const uint32_t world;  // a constant in the kernels that are compiled for one
  // False if the daemon launched this kernel, which must then neither signal nor wait.
  const bool is_inline;
  uint64_t calls_before = 0;
  uint32_t ll_epoch = 0;
  uint32_t ring_area = 0;
  uint32_t resume_step = part.first_step;  // should the block be parked now

  QR_DEVICE Context(const KernelArgs& arguments, Part own, uint32_t ranks, bool launched_inline)
      : Waiter{!launched_inline || !has_failed(arguments.group), own.is_kept},
        args(arguments),
        group(arguments.group),
        call(arguments.call),
        part(own),
        rank(rank_of_this_block(group)),
        world(ranks),
        is_inline(launched_inline) {
    if (!is_inline) return;
    const BlockState& state = state_of(group, part.block);
    calls_before = state.calls;
    ll_epoch = state.ll_epoch;
    ring_area = state.ring_area;
  }

  QR_DEVICE PeerChannel channel(uint32_t peer) const { return {group, part.block, rank, peer}; }

  // A block barrier after which all threads have the same `ok`. Returns it.
  QR_DEVICE bool sync_ok() {
    ok = all_of_block(ok);
    return ok;
  }

  // sync_ok() after the handshakes. The next kernel's blocks cannot be parked while they wait for
  // this one, so it is let in only by blocks that will never be the keeper, and that `may_admit`.
  QR_DEVICE bool sync_ok_and_admit_next(bool may_admit = true) {
    if (__builtin_expect(!all_of_block(ok && !has_stalled && may_admit), 0)) return sync_ok();
    admit_next_kernel();
    return true;
  }

  // Call after a block barrier, so that every thread has read the old counters.
  QR_DEVICE void save_counters() const {
    if (!is_inline || threadIdx.x != 0) return;
    BlockState& state = state_of(group, part.block);
    state.calls = calls_before + 1;
    state.ll_epoch = ll_epoch;
    state.ring_area = ring_area;
  }
};

}  // namespace qr::gpu
