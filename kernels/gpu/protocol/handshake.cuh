// The handshake that opens each collective. Every block sends its call's and its route's signatures
// to the same block of all ranks, and stores no result until theirs are equal. It lies at one
// address whatever the kernel, so ranks that disagree on the protocol still find each other's.
#pragma once

#include "kernels/gpu/protocol/context.cuh"

namespace qr::gpu {

// The top byte of each word holds the call's number, so the word needs no flag. Never 0, as new
// memory is.
QR_DEVICE uint64_t handshake_tag(uint64_t calls_before) {
  return (calls_before | 0x80) << kSignatureWordBits;
}

// One word of one peer's handshake. A block's last threads take one each, since they have no data
// in a small message.
struct HandshakeWord {
  uint32_t peer;
  uint32_t word;

  static QR_DEVICE HandshakeWord of_this_thread() {
    const uint32_t index = kThreads - 1 - threadIdx.x;
    return {index / kHandshakeStride, index % kHandshakeStride};
  }
  QR_DEVICE bool exists(uint32_t world) const { return peer < world && word < kHandshakeWords; }

  QR_DEVICE uint64_t* outgoing(const Context& context) const {
    Mailbox& mailbox = context.channel(peer).peers_mailbox();
    return &mailbox.handshakes[context.calls_before % 2][context.rank][word];
  }
  QR_DEVICE const uint64_t* incoming(const Context& context) const {
    Mailbox& mailbox = context.channel(peer).own_mailbox();
    return &mailbox.handshakes[context.calls_before % 2][peer][word];
  }
};

// The Diagnosis of every wait in a collective: the handshakes show who is missing or disagrees.
struct ByHandshake {
  const KernelArgs* args;
  uint16_t block;
  Impatience impatience;

  // A block may be parked until it has seen all handshakes. From then on its peers' blocks are
  // running or parked, and need no further multiprocessor.
  static QR_DEVICE ByHandshake of(const Context& context, bool may_park) {
    const Impatience own = may_park ? Impatience::kParks : Impatience::kStays;
    return {&context.args, static_cast<uint16_t>(context.part.block),
            context.part.is_kept ? Impatience::kMovesOn : own};
  }

  QR_DEVICE const GroupView& group() const { return args->group; }

  QR_DEVICE Suspects suspects() const {
    const uint64_t calls_before = state_of(group(), block).calls;
    Suspects found{};
    QR_NO_UNROLL
    for (uint32_t i = 0; i < group().world * kComparedWords; ++i) {
      const uint32_t peer = i / kComparedWords;
      const uint64_t theirs = untagged(calls_before, peer, i % kComparedWords);
      if (theirs >> kSignatureWordBits != 0) {
        found.absent |= 1U << peer;
      } else if (theirs != args->call.handshake[i % kComparedWords]) {
        found.different |= 1U << peer;
      }
    }
    found.different &= ~found.absent;
    return found;
  }

  QR_DEVICE void describe(Failure& record) const {
    record.call = load_relaxed(&group().state->call);
    if (record.status != Status::kMismatch) return;
    const uint32_t peer = first_culprit(record);
    const uint64_t calls_before = state_of(group(), block).calls;
    QR_NO_UNROLL
    for (uint32_t word = 0; word < kSignatureWords; ++word) {
      record.ours[word] = args->call.handshake[word];
      record.theirs[word] = untagged(calls_before, peer, word);
    }
  }

 private:
  // The top byte is 0 if the word belongs to this call.
  QR_DEVICE uint64_t untagged(uint64_t calls_before, uint32_t peer, uint32_t word) const {
    const Mailbox& own =
        PeerChannel(group(), block, rank_of_this_block(group()), peer).own_mailbox();
    return load_relaxed(&own.handshakes[calls_before % 2][peer][word]) ^
           handshake_tag(calls_before);
  }
};

// With `kRelease`, a peer that acquires the handshake may read what earlier kernels wrote.
template <bool kRelease = false>
QR_DEVICE void send_handshake(const Context& context) {
  const HandshakeWord mine = HandshakeWord::of_this_thread();
  if (!context.ok || !mine.exists(context.world)) return;
  const uint64_t word = context.call.handshake[mine.word] | handshake_tag(context.calls_before);
  if constexpr (kRelease) {
    store_release(mine.outgoing(context), word);
  } else {
    store_relaxed(mine.outgoing(context), word);
  }
  if (context.part.block == 0 && threadIdx.x == kThreads - 1)
    context.group.state->call = context.calls_before + 1;
}

// Waits for this thread's word of the handshakes, and returns it without its tag. A signature that
// differs is treated as not yet there, which keeps the loop short; the slow path then reports it.
template <bool kAcquire>
QR_DEVICE uint64_t await_handshake(Context& context, bool may_park = true) {
  const HandshakeWord mine = HandshakeWord::of_this_thread();
  if (!mine.exists(context.world)) return 0;
  const uint64_t* const from = mine.incoming(context);
  const uint64_t tag = handshake_tag(context.calls_before);
  const uint64_t ours = context.call.handshake[mine.word] | tag;
  const uint64_t compared = mine.word < kComparedWords ? ~0ULL : ~0ULL << kSignatureWordBits;
  uint64_t theirs = 0;
  context.spin_until(ByHandshake::of(context, may_park), [&] {
    theirs = kAcquire ? load_acquire(from) : load_relaxed(from);
    return ((theirs ^ ours) & compared) == 0 ? 0 : 1U << mine.peer;
  });
  return theirs ^ tag;
}

}  // namespace qr::gpu
