// A thread block's channel to the same block of one peer: put, get, signal and wait.
//
// It knows the group and nothing of a call, and it involves no other rank. Sizes are arguments, so
// they may come from device memory. Every function is for one thread, so a block may have any size;
// the block's barriers are the caller's:
//
//   sender     all threads put(), finish_own_accesses(), barrier, one thread signal()
//   receiver   one thread wait(), barrier, all threads get()
//
// A rank's channel to itself reaches its own staging, where peers' puts arrive.
#pragma once

#include "kernels/gpu/channel/waiter.cuh"

namespace qr::gpu {

// A stretch of a rank's staging. All threads of a block use the same one.
struct Slot {
  uint32_t offset;
  uint32_t size_bytes;
};

class PeerChannel {
 public:
  QR_DEVICE PeerChannel(const GroupView& group, uint32_t block, uint32_t rank, uint32_t peer)
      : group_(group), block_(block), rank_(rank), peer_(peer) {}

  // ---- Data, in the peer's staging. Past a slot's end, a put is dropped and a get gives zeros.

  QR_DEVICE Window window(Slot slot) const { return {address(slot.offset), slot.size_bytes}; }

  QR_DEVICE void put(Slot slot, uint32_t index, const Atom& atom) const {
    store<Sharing::kStaging>(window(slot), index * kAtomBytes, atom);
  }
  QR_DEVICE Atom get(Slot slot, uint32_t index) const {
    return load<Sharing::kStaging, Atom>(window(slot), index * kAtomBytes);
  }

  // Two 64-bit words that each arrive whole, so data that carries its own flag needs no signal.
  // A constant `immediate` is added to the address by the instruction itself.
  QR_DEVICE void put_words(uint32_t offset, uint32_t immediate, const Atom& words) const {
    store_word_pair(address(offset) + immediate, words);
  }
  QR_DEVICE Atom get_words(uint32_t offset, uint32_t immediate) const {
    return load_word_pair(address(offset) + immediate);
  }

  // ---- Flags. Each direction counts its steps, and goes on counting in the next kernel.

  QR_DEVICE uint64_t last_signalled() const { return state_of(group_, block_).steps[peer_]; }

  // Tells the peer that this block's reads and writes up to `step` are done.
  QR_DEVICE void signal(uint64_t step) const {
    // Pairs with the acquire in wait(): the data is visible before its flag.
    store_release(&peers_mailbox().steps[rank_], step);
    state_of(group_, block_).steps[peer_] = step;
  }

  // Takes back the signal of `step`, for a rank that aborts.
  QR_DEVICE void withdraw(uint64_t step) const {
    store_relaxed(&peers_mailbox().steps[rank_], step - 1);
  }

  // Until the peer has signalled `step`, or `waiter.ok` is false.
  template <class Diagnosis>
  QR_DEVICE void wait(Waiter& waiter, uint64_t step, Diagnosis diagnosis) const {
    const uint64_t* const flag = &own_mailbox().steps[peer_];
    waiter.spin_until(diagnosis, [&] { return load_acquire(flag) >= step ? 0 : 1U << peer_; });
  }
  QR_DEVICE void wait(Waiter& waiter, uint64_t step) const {
    wait(waiter, step, ByFlag{&group_, &own_mailbox().steps[peer_], step, peer_, block_});
  }

  QR_DEVICE Mailbox& own_mailbox() const { return mailbox_of(rank_); }
  QR_DEVICE Mailbox& peers_mailbox() const { return mailbox_of(peer_); }

 private:
  // For a wait outside a collective, where the flag is all that is known of the peer.
  struct ByFlag {
    const GroupView* view;
    const uint64_t* flag;
    uint64_t step;
    uint32_t peer;
    uint32_t block;
    static constexpr Impatience impatience = Impatience::kStays;  // NOLINT(*-identifier-naming)

    QR_DEVICE const GroupView& group() const { return *view; }
    QR_DEVICE Suspects suspects() const { return {load_relaxed(flag) < step ? 1U << peer : 0, 0}; }
    QR_DEVICE void describe(Failure&) const {}
  };

  QR_DEVICE std::byte* address(uint32_t offset) const { return group_.staging[peer_] + offset; }
  QR_DEVICE Mailbox& mailbox_of(uint32_t owner) const {
    return reinterpret_cast<Mailbox*>(group_.staging[owner])[block_];
  }

  const GroupView& group_;
  const uint32_t block_;
  const uint32_t rank_;
  const uint32_t peer_;
};

}  // namespace qr::gpu
