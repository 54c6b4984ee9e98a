// Every spin of every kernel goes through spin_until, which bounds it.
#pragma once

#include "kernels/gpu/channel/channel.cuh"
#include "proto/base/wait_timer.h"

namespace qr::gpu {

// Reads of the abort flags cross PCIe one at a time, and a thread cannot poll while it reads. So a
// stalled block looks seldom, and leaves most of the looking to block 0.
inline constexpr uint32_t kFirstBlockLooksEveryUs = 1000;
inline constexpr uint32_t kOtherBlocksLookEveryUs = 50'000;
inline constexpr uint32_t kSpinsPerClockRead = 128;
inline constexpr uint64_t kLongestSuspensionUs =
    std::chrono::microseconds(kLongestSuspension).count();

QR_DEVICE uint32_t& failed_word(const Channel& channel) { return channel.args.state->failed; }

QR_DEVICE RankPage& own_page(const Channel& channel) {
  return reinterpret_cast<RankPage*>(channel.args.page + 1)[channel.rank];
}

// True for the first thread of the rank to do so. The atomic is on private memory.
QR_DEVICE bool give_up(const Channel& channel) {
  if (atomicExch(&failed_word(channel), 1U) != 0) return false;
  store_relaxed(&own_page(channel).has_failed_call, 1);
  return true;
}

QR_DEVICE void report(const Channel& channel, Status status, uint32_t culprits) {
  if (!give_up(channel)) return;
  Failure& record = own_page(channel).kernel_failure;
  record.status = status;
  record.reporter = static_cast<int32_t>(channel.rank);
  record.culprits = culprits;
  record.call = load_relaxed(&channel.args.state->call);
  if (status == Status::kMismatch) {
    const uint64_t* theirs = channel.handshake(channel.rank, __ffs(static_cast<int>(culprits)) - 1);
    QR_NO_UNROLL
    for (int i = 0; i < kSignatureWords; ++i) {
      record.ours[i] = channel.args.handshake[i];
      record.theirs[i] = load_relaxed(theirs + i) ^ channel.tag();
    }
  }
  // Pairs with the acquire in ControlBlock::find_record.
  store_release(&channel.args.page->abort_flags.kernel[channel.rank], 1);
}

// The ranks whose byte is set, of up to 16.
QR_DEVICE uint32_t ranks_in(const uint8_t* bytes) {
  uint32_t ranks = 0;
  QR_UNROLL
  for (int half = 0; half < 2; ++half) {
    const uint64_t word = load_relaxed(reinterpret_cast<const uint64_t*>(bytes) + half);
    // The product gathers the lowest bit of each byte in its top byte.
    ranks |= static_cast<uint32_t>((word & 0x0101'0101'0101'0101) * 0x0102'0408'1020'4080 >> 56)
             << 8 * half;
  }
  return ranks;
}

// Looks for a reason why the wait for the ranks `awaited` cannot end. Returns whether it found one.
QR_DEVICE bool should_abort(const Channel& channel, uint32_t awaited, bool past_deadline) {
  const AbortFlags& abort_flags = channel.args.page->abort_flags;
  const uint32_t left = ranks_in(abort_flags.left);
  if ((ranks_in(abort_flags.library) | ranks_in(abort_flags.kernel) |
       ranks_in(abort_flags.daemon)) != 0) {
    give_up(channel);
    return true;
  }
  // Pairs with ControlBlock::mark_left: a rank that made this call before it left has greeted us.
  if (left != 0) __threadfence_system();

  uint32_t absent = 0;
  uint32_t different = 0;
  QR_NO_UNROLL
  for (uint32_t i = 0; i < channel.world * kSignatureWords; ++i) {
    const uint32_t peer = i / kSignatureWords;
    const uint32_t word = i % kSignatureWords;
    const uint64_t theirs = load_relaxed(channel.handshake(channel.rank, peer) + word);
    if (!channel.is_of_this_call(theirs)) {
      absent |= 1U << peer;
    } else if ((theirs ^ channel.tag()) != channel.args.handshake[word]) {
      different |= 1U << peer;
    }
  }
  different &= ~absent;

  Status status = Status::kTimeout;
  uint32_t culprits = absent != 0 ? absent : awaited;
  if (different != 0) {
    status = Status::kMismatch;
    culprits = different & -different;
  } else if ((absent & left) != 0) {
    status = Status::kPeerLost;
    culprits = absent & left;
  } else if (!past_deadline) {
    return false;
  }
  report(channel, status, culprits);
  return true;
}

// A GPU runs on while its process is suspended, so a deadline also needs that process's own time.
QR_DEVICE bool is_overdue(const Channel& channel, uint64_t waited_ticks, bool is_first_look) {
  const KernelArgs& args = channel.args;
  uint64_t* const at_stall = &channel.counters().awake_ms_at_stall;
  if (is_first_look) store_relaxed(at_stall, load_relaxed(&own_page(channel).awake_ms));
  if (waited_ticks <= args.timeout_ticks) return false;
  return load_relaxed(&own_page(channel).awake_ms) - load_relaxed(at_stall) >=
             args.least_awake_ms ||
         waited_ticks - args.timeout_ticks > kLongestSuspensionUs * args.ticks_per_us;
}

// For a wait that has stalled since the time `since`, or just now if that is 0. Returns that time,
// or 0 if the wait must end.
QR_COLD uint64_t keep_waiting(const KernelArgs& args, uint32_t awaited, uint64_t since) {
  if (*static_cast<volatile uint32_t*>(&args.state->failed) != 0) return 0;
  const uint64_t now = clock_ticks();
  if (since == 0) return now;
  const uint64_t interval =
      uint64_t{this_block() == 0 ? kFirstBlockLooksEveryUs : kOtherBlocksLookEveryUs} *
      args.ticks_per_us;
  if (static_cast<int64_t>(now - since - interval) < 0) return since;

  const Channel channel(args, args.rule.world);
  const uint64_t last_look = load_relaxed(&channel.counters().last_look);
  if (now - last_look < interval) return since;
  store_relaxed(&channel.counters().last_look, now);
  if (this_block() == 0) {
    static_assert(kFirstBlockLooksEveryUs == 1000);
    uint64_t* const stalled_ms = &own_page(channel).stalled_ms;
    store_relaxed(stalled_ms, load_relaxed(stalled_ms) + 1);
  }
  const bool past_deadline = is_overdue(channel, now - since, last_look < since);
  return should_abort(channel, awaited, past_deadline) ? 0 : since;
}

// Calls `poll`, which returns the ranks that it still waits for, until there are none. If the group
// fails first, or the deadline passes, it clears `channel.ok` instead.
template <class Poll>
QR_DEVICE void spin_until(Channel& channel, Poll poll) {
  uint64_t since = 0;
  QR_NO_UNROLL
  for (uint32_t spins = 1;; ++spins) {
    const uint32_t awaited = poll();
    if (awaited == 0 || !channel.ok) return;
    if (__builtin_expect(spins % kSpinsPerClockRead != 0, 1)) continue;
    since = keep_waiting(channel.args, awaited, since);
    channel.ok = since != 0;
    channel.has_stalled = true;
  }
}

// Waits for this thread's word of the handshakes, and returns it without its tag. A signature word
// that differs counts as not yet there; the stalled wait then finds the mismatch and reports it.
template <bool kAcquire>
QR_DEVICE uint64_t await_handshake(Channel& channel) {
  const HandshakeWord mine = HandshakeWord::of_this_thread();
  if (!mine.exists(channel.world)) return 0;
  const uint64_t* const from = channel.handshake(channel.rank, mine.peer) + mine.word;
  const uint64_t ours = channel.args.handshake[mine.word] | channel.tag();
  const uint64_t compared = mine.word < kSignatureWords ? ~0ULL : ~0ULL << kSignatureWordBits;
  uint64_t theirs = 0;
  spin_until(channel, [&] {
    theirs = kAcquire ? load_acquire(from) : load_relaxed(from);
    return ((theirs ^ ours) & compared) == 0 ? 0 : 1U << mine.peer;
  });
  return theirs ^ channel.tag();
}

// Tells every peer that this block has finished a step, with all its reads and writes.
QR_DEVICE void publish_step(Channel& channel) {
  ++channel.steps;
  finish_own_accesses();
  sync_block();
  // Pairs with the acquire in await_step. The barrier has put the whole block's accesses before it.
  if (channel.ok && threadIdx.x < channel.world && threadIdx.x != channel.rank) {
    store_release(&channel.mailbox(threadIdx.x).steps[channel.rank], channel.steps);
  }
}

// Thread r waits until rank r has published as many steps as this block. A barrier must follow.
QR_DEVICE void await_step(Channel& channel) {
  if (threadIdx.x >= channel.world || threadIdx.x == channel.rank) return;
  const uint64_t* const flag = &channel.mailbox(channel.rank).steps[threadIdx.x];
  spin_until(channel, [&] { return load_acquire(flag) >= channel.steps ? 0 : 1U << threadIdx.x; });
}

}  // namespace qr::gpu
