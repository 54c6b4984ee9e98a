// A thread block's channel within a connection (proto/shared/connection.h): a FIFO in each
// direction. Unlike a PeerChannel it has memory and counters of its own, so it may run beside any
// collective.
//
// Nothing here waits. Every function is for one thread, and the barriers are the caller's.
#pragma once

#include "intrinsics.cuh"
#include "proto/shared/connection.h"

namespace qr::gpu {

class FifoChannel {
 public:
  QR_DEVICE FifoChannel(std::byte* own, std::byte* peers, uint32_t channels, uint32_t channel)
      : own_(own), peers_(peers), channels_(channels), channel_(channel) {}

  // ---- The sender's side.

  QR_DEVICE bool may_put(uint32_t step) const {
    return has_room(step, load_acquire(&flags(own_).taken));
  }
  QR_DEVICE std::byte* outgoing(uint32_t step) const {
    return peers_ + piece_offset(channels_, channel_, step);
  }
  // Pairs with the acquire in header(): the piece is visible before its header.
  QR_DEVICE void signal(uint32_t step, Header header) const {
    store_release(&flags(peers_).headers[step % kFlowDepth], header.at(step).bits);
  }

  // Under LL, each 64-bit word has 32 bits of data and a flag. `ll_step` counts only these steps,
  // and every thread puts an atom in each. So an old word is always from kFlowDepth steps ago.
  QR_DEVICE void put_flagged(uint32_t ll_step, const Atom& atom) const {
    const uint32_t flag = ll_step + 1;
    std::byte* const to = words(peers_, ll_step);
    store_word_pair(to, {{atom.word[0], flag, atom.word[1], flag}});
    store_word_pair(to + kLlPieceBytes, {{atom.word[2], flag, atom.word[3], flag}});
  }
  QR_DEVICE void signal_unfenced(uint32_t step, Header header) const {
    store_relaxed(&flags(peers_).headers[step % kFlowDepth], header.at(step).bits);
  }

  // ---- The receiver's side.

  QR_DEVICE Header header(uint32_t step) const {
    return {load_acquire(&flags(own_).headers[step % kFlowDepth])};
  }
  QR_DEVICE Header header_unfenced(uint32_t step) const {
    return {load_relaxed(&flags(own_).headers[step % kFlowDepth])};
  }
  QR_DEVICE std::byte* incoming(uint32_t step) const {
    return own_ + piece_offset(channels_, channel_, step);
  }
  // False if it has not arrived.
  QR_DEVICE bool get_flagged(uint32_t ll_step, Atom& atom) const {
    const uint32_t flag = ll_step + 1;
    const Atom low = load_word_pair(words(own_, ll_step));
    const Atom high = load_word_pair(words(own_, ll_step) + kLlPieceBytes);
    atom = {{low.word[0], low.word[2], high.word[0], high.word[2]}};
    return low.word[1] == flag && low.word[3] == flag && high.word[1] == flag &&
           high.word[3] == flag;
  }
  // Frees the slots before `steps`. It needs no fence, since the block has used what it loaded.
  QR_DEVICE void free_slots(uint32_t steps) const { store_relaxed(&flags(peers_).taken, steps); }

 private:
  static_assert(kLlPieceBytes == kPassBytes, "a thread has one atom of an LL piece");

  QR_DEVICE FifoFlags& flags(std::byte* part) const {
    return reinterpret_cast<FifoFlags*>(part)[channel_];
  }
  QR_DEVICE std::byte* words(std::byte* part, uint32_t ll_step) const {
    return part + ll_piece_offset(channel_, ll_step) + threadIdx.x * kAtomBytes;
  }

  std::byte* const own_;
  std::byte* const peers_;
  const uint32_t channels_;
  const uint32_t channel_;
};

}  // namespace qr::gpu
