// The LL protocol, for small messages: each 64-bit word holds 32 bits of data and the call's flag,
// so data needs no fence and is usable as it arrives. Exact values only, and one tile a block.
//
// Exchanges alternate between two sets of slots, and a two-shot call has two exchanges. A peer
// whose data of one exchange has arrived has read the exchange before, so nobody still reads the
// set that the next one writes.
#pragma once

#include "kernels/gpu/device/span.cuh"
#include "kernels/gpu/protocol/exchange.h"
#include "kernels/gpu/protocol/handshake.cuh"

namespace qr::gpu {

// Where this thread's words from `sender` lie, in the exchange with this flag.
QR_DEVICE uint32_t ll_offset(const StagingLayout& layout, uint32_t block, uint32_t world,
                             uint32_t flag, uint32_t sender) {
  return layout.ll_offset + block * layout.ll_block_bytes +
         (flag % 2 * world + sender) * kLlSlotBytes + threadIdx.x * kAtomBytes;
}

// Wipes the set of the next exchange, and in two-shot what the sums leave unused of the other. A
// thread wipes only the words that it writes itself, so program order suffices.
QR_COLD void wipe_ll_slots(const KernelArgs& args, uint32_t block, uint32_t next_flag) {
  const GroupView& group = args.group;
  const Route& route = args.call.route;
  const uint32_t rank = rank_of_this_block(group);
  const bool wipes_both =
      route.algorithm == Algorithm::kTwoShot && threadIdx.x * kAtomBytes >= route.share_bytes;
  QR_NO_UNROLL
  for (uint32_t i = 0; i < (wipes_both ? 2 : 1) * group.world; ++i) {
    const uint32_t set = i < group.world ? 0 : 1;
    const uint32_t at = ll_offset(group.layout, block, group.world, next_flag + set, rank);
    const PeerChannel channel(group, block, rank, i - set * group.world);
    channel.put_words(at, 0, {});
    channel.put_words(at, kLlShareBytes, {});
  }
}

class LlProtocol {
  static_assert(kLlShareBytes == kPassBytes, "a thread has one atom of a share");

  // Flags repeat after 2^31 exchanges. Wiping the slots far more often leaves no word that old.
  static constexpr uint32_t kWipeEvery = 1U << 20;

 public:
  // Under LL a rank also sends to itself, and pads short shares. Without those special cases the
  // code is far shorter, which decides the time of a small call.
  static constexpr bool kIsLl = true;
  static constexpr int kUnrolledSteps = 3;
  using Position = uint32_t;  // within a message

  QR_DEVICE explicit LlProtocol(Context& context)
      : context_(context), first_flag_(context.ll_epoch) {}

  // ---- The schedule.

  QR_DEVICE uint32_t tiles() const { return 1; }
  QR_DEVICE uint32_t first_step() const { return 0; }
  QR_DEVICE uint32_t end_step(uint32_t steps) const { return steps; }

  // receive() does the waiting. The handshake is sent only now, so that the load of the input
  // overlaps the load of the counters that the handshake needs.
  QR_DEVICE bool wait(uint32_t step) const {
    if (step == 1) send_handshake(context_);
    return true;
  }
  QR_DEVICE void signal() const { ++context_.ll_epoch; }

  // Whether the handshakes match and no wait has failed. Every thread of the block must call before
  // it stores what it received, and a whole warp gets the same answer.
  // An epilogue that waits for other blocks may be parked, and so lets the next kernel in itself.
  template <bool kAdmitsNext>
  QR_DEVICE bool may_store() {
    if (compared_) return !any_of_warp(!context_.ok);
    compared_ = true;
    await_handshake<false>(context_);
    if (!(kAdmitsNext ? context_.sync_ok_and_admit_next() : context_.sync_ok())) return false;
    if (__builtin_expect(first_flag_ % kWipeEvery < 3, 0))
      wipe_ll_slots(context_.args, context_.part.block, context_.ll_epoch);
    return true;
  }

  // ---- Data.

  QR_DEVICE void send(uint32_t to, uint32_t, uint32_t, const Packet<1>& wire) const {
    if (has_atom() && context_.ok)
      put<Exchange::kShares>(to, offset(Exchange::kShares, context_.rank), wire.atom[0]);
  }

  template <Exchange kExchange>
  QR_DEVICE void send_to_all(uint32_t, uint32_t, const Packet<1> (&wires)[1]) const {
    if (!has_atom() || !context_.ok) return;
    const uint32_t at = offset(kExchange, context_.rank);
    for (uint32_t to = 0; to < context_.world; ++to) put<kExchange>(to, at, wires[0].atom[0]);
  }

  // The sources must be adjacent ranks.
  template <Exchange kExchange, int kSources, class Sources>
  QR_DEVICE void receive(uint32_t, Sources source_of, Packet<1> (&wires)[kSources][1]) {
    const PeerChannel own = context_.channel(context_.rank);
    const uint32_t first = offset(kExchange, source_of(0).rank);
    const uint32_t flag = flag_of(kExchange);
    Atom low[kSources] = {};
    Atom high[kSources] = {};
    const auto poll = [&] {
      // All loads are in flight before the first is looked at.
      QR_UNROLL
      for (int i = 0; i < kSources; ++i) {
        const uint32_t immediate = source_of(i).size_bytes != 0 ? i * kLlSlotBytes : 0;
        low[i] = own.get_words(first, immediate);
        high[i] = own.get_words(first, immediate + kLlShareBytes);
      }
      uint32_t stale = 0;
      QR_UNROLL
      for (int i = 0; i < kSources; ++i) {
        stale |= (low[i].word[1] ^ flag) | (low[i].word[3] ^ flag) | (high[i].word[1] ^ flag) |
                 (high[i].word[3] ^ flag);
      }
      // It names all ranks; the handshakes tell who is late.
      return stale == 0 ? 0 : static_cast<uint32_t>(all_ranks(context_.world));
    };
    // Once something is stored, the call cannot start again. Peers sent the rest without waiting.
    ByHandshake diagnosis = ByHandshake::of(context_, true);
    if (compared_) diagnosis.impatience = Impatience::kStays;
    if (has_atom()) context_.spin_until(diagnosis, poll);
    QR_UNROLL
    for (int i = 0; i < kSources; ++i) {
      wires[i][0] = {{{{low[i].word[0], low[i].word[2], high[i].word[0], high[i].word[2]}}}};
    }
  }

 private:
  QR_DEVICE bool has_atom() const {
    return threadIdx.x * kAtomBytes < context_.call.route.share_bytes;
  }

  QR_DEVICE uint32_t flag_of(Exchange exchange) const {
    return (first_flag_ + (exchange == Exchange::kSums ? 1 : 0)) | kSignBit;
  }

  template <Exchange kExchange>
  QR_DEVICE void put(uint32_t to, uint32_t at, const Atom& data) const {
    const PeerChannel channel = context_.channel(to);
    const uint32_t flag = flag_of(kExchange);
    channel.put_words(at, 0, {{data.word[0], flag, data.word[1], flag}});
    channel.put_words(at, kLlShareBytes, {{data.word[2], flag, data.word[3], flag}});
  }

  QR_DEVICE uint32_t offset(Exchange exchange, uint32_t sender) const {
    return ll_offset(context_.group.layout, context_.part.block, context_.world, flag_of(exchange),
                     sender);
  }

  Context& context_;
  const uint32_t first_flag_;
  bool compared_ = false;
};

}  // namespace qr::gpu
