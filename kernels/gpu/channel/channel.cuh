// A thread block's line to the same block of every peer: its counters, and the handshake that opens
// each call. A handshake lies at one address whatever the kernel, so ranks that chose different
// kernels still find each other's.
#pragma once

#include "intrinsics.cuh"
#include "kernels/gpu/protocol/arguments.h"

namespace qr::gpu {

QR_DEVICE uint32_t rank_of_this_block(const KernelArgs& args) {
  return static_cast<uint32_t>(args.ranks >> 4 * blockIdx.y) & 15;
}

// One word of one peer's handshake. The block's last threads take one each, since a small message
// leaves them idle.
struct HandshakeWord {
  uint32_t peer;
  uint32_t word;

  static QR_DEVICE HandshakeWord of_this_thread() {
    const uint32_t index = kThreads - 1 - threadIdx.x;
    return {index / kHandshakeStride, index % kHandshakeStride};
  }
  QR_DEVICE bool exists(uint32_t world) const { return peer < world && word < kHandshakeWords; }
};

struct Channel {
  const KernelArgs& args;
  const uint32_t rank;
  const uint32_t world;
  uint64_t calls_before = 0;
  uint64_t steps = 0;
  uint64_t ll_rounds = 0;
  // False once this thread knows that the group has failed. It then sends and stores nothing.
  bool ok = true;
  // Set when a wait of this thread takes long.
  bool has_stalled = false;

  QR_DEVICE Channel(const KernelArgs& arguments, uint32_t ranks)
      : args(arguments), rank(rank_of_this_block(args)), world(ranks) {
    if (!waits()) return;
    calls_before = counters().calls;
    steps = counters().steps;
    ll_rounds = counters().ll_rounds;
    ok = args.state->failed == 0;
  }

  QR_DEVICE bool waits() const { return args.state != nullptr; }
  QR_DEVICE Counters& counters() const {
    return reinterpret_cast<Counters*>(args.state + 1)[this_block()];
  }
  QR_DEVICE Mailbox& mailbox(uint32_t owner) const {
    return reinterpret_cast<Mailbox*>(args.staging[owner])[this_block()];
  }

  // Every word carries the call's tag, so it needs no flag of its own. Never 0, as new memory is.
  QR_DEVICE uint64_t tag() const { return (calls_before | 0x80) << kSignatureWordBits; }
  QR_DEVICE bool is_of_this_call(uint64_t word) const {
    return (word ^ tag()) >> kSignatureWordBits == 0;
  }
  QR_DEVICE uint64_t* handshake(uint32_t owner, uint32_t sender) const {
    return mailbox(owner).handshakes[calls_before % 2][sender];
  }

  // With `kReleasesInput`, a peer that acquires the handshake may read what earlier kernels wrote.
  template <bool kReleasesInput = false>
  QR_DEVICE void send_handshake() const {
    const HandshakeWord mine = HandshakeWord::of_this_thread();
    if (!ok || !mine.exists(world)) return;
    uint64_t* const to = handshake(mine.peer, rank) + mine.word;
    const uint64_t word = args.handshake[mine.word] | tag();
    if constexpr (kReleasesInput) {
      store_release(to, word);
    } else {
      store_relaxed(to, word);
    }
    if (this_block() == 0 && threadIdx.x == kThreads - 1) args.state->call = calls_before + 1;
  }

  // Call after a block barrier, so that every thread has read the counters.
  QR_DEVICE void close() const {
    if (!waits() || threadIdx.x != 0) return;
    counters().calls = calls_before + 1;
    counters().steps = steps;
    counters().ll_rounds = ll_rounds;
  }

  // A block barrier after which all threads agree on `ok`.
  QR_DEVICE bool agree() {
    ok = all_of_block(ok);
    return ok;
  }
};

}  // namespace qr::gpu
