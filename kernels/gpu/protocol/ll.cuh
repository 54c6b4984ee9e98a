// The wire form for small messages: each 64-bit word holds 32 bits of data and the round's flag, so
// data needs no fence and is usable as it arrives. Exact values only, and one tile a block.
//
// Rounds alternate between two sets of slots. A peer that has greeted this round has finished the
// last, so nobody still reads the set that the next round writes.
#pragma once

#include "kernels/gpu/channel/wait.cuh"
#include "kernels/gpu/device/span.cuh"
#include "kernels/gpu/protocol/exchange.h"

namespace qr::gpu {

class LlProtocol {
  static_assert(kLlShareBytes == kThreads * kAtomBytes, "a thread has one atom of a share");

  // Flags repeat after 2^31 rounds. Wiping the slots far more often leaves no word that old.
  static constexpr uint32_t kWipeEvery = 1U << 20;

 public:
  // A rank also sends to itself, and pads short shares. With no exceptions the code is far shorter.
  static constexpr bool kOnePass = true;
  static constexpr int kUnrolledSteps = 3;

  QR_DEVICE explicit LlProtocol(Channel& channel)
      : channel_(channel), flag_(static_cast<uint32_t>(channel.ll_rounds++) | kSignBit) {}

  QR_DEVICE uint32_t first_step() const { return 0; }
  QR_DEVICE uint32_t end_step(uint32_t steps) const { return steps; }

  template <Exchange kExchange = Exchange::kShares>
  QR_DEVICE void send(uint32_t to, uint32_t, uint32_t, const Packet<1>& wire) const {
    if (!has_atom() || !channel_.ok) return;
    const uint32_t(&data)[4] = wire.atom[0].word;
    std::byte* const at = slot(to, kExchange, channel_.rank);
    store_word_pair(at, {{data[0], flag_, data[1], flag_}});
    store_word_pair(at + kLlShareBytes, {{data[2], flag_, data[3], flag_}});
  }

  template <Exchange kExchange>
  QR_DEVICE void send_to_all(uint32_t, uint32_t, const Packet<1>& wire) const {
    for (uint32_t to = 0; to < channel_.world; ++to) send<kExchange>(to, 0, 0, wire);
  }

  // The sources must be adjacent ranks.
  template <Exchange kExchange, int kSources, class Sources>
  QR_DEVICE void receive(uint32_t, Sources source_of, Packet<1> (&wires)[kSources][1]) {
    const std::byte* const first = slot(channel_.rank, kExchange, source_of(0).rank);
    Atom low[kSources] = {};
    Atom high[kSources] = {};
    const auto poll = [&] {
      // All loads are in flight before the first is looked at.
      QR_UNROLL
      for (int i = 0; i < kSources; ++i) {
        const std::byte* const at = first + (source_of(i).size_bytes != 0 ? i * kLlSlotBytes : 0);
        low[i] = load_word_pair(at);
        high[i] = load_word_pair(at + kLlShareBytes);
      }
      uint32_t stale = 0;
      QR_UNROLL
      for (int i = 0; i < kSources; ++i) {
        stale |= (low[i].word[1] ^ flag_) | (low[i].word[3] ^ flag_) | (high[i].word[1] ^ flag_) |
                 (high[i].word[3] ^ flag_);
      }
      // The missing handshakes tell who is late.
      return stale == 0 ? 0 : static_cast<uint32_t>(all_ranks(channel_.world));
    };
    if (has_atom()) spin_until(channel_, poll);
    QR_UNROLL
    for (int i = 0; i < kSources; ++i) {
      wires[i][0] = {{{{low[i].word[0], low[i].word[2], high[i].word[0], high[i].word[2]}}}};
    }
  }

  // receive() does the waiting. Greeting only now lets the input's load overlap that of the
  // counters.
  QR_DEVICE bool await(uint32_t step) const {
    if (step == 1) channel_.send_handshake();
    return true;
  }
  QR_DEVICE void publish() const {}

  // Every thread of the block must call, before it stores what it received. A warp agrees.
  QR_DEVICE bool may_store() {
    if (compared_) return !any_of_warp(!channel_.ok);
    compared_ = true;
    await_handshake<false>(channel_);
    if (!channel_.agree()) return false;
    admit_next_kernel();
    if (__builtin_expect(flag_ % kWipeEvery < 2, 0)) wipe_next_set();
    return true;
  }

 private:
  QR_DEVICE bool has_atom() const {
    return threadIdx.x * kAtomBytes < channel_.args.route.share_bytes;
  }

  QR_DEVICE std::byte* slot(uint32_t owner, Exchange exchange, uint32_t sender,
                            uint32_t rounds_ahead = 0) const {
    const StagingLayout& layout = channel_.args.layout;
    const uint32_t set = (flag_ + rounds_ahead) % 2 * 2 + (exchange == Exchange::kSums ? 1 : 0);
    const uint32_t offset = layout.ll_offset + this_block() * layout.ll_channel_bytes +
                            (set * channel_.world + sender) * kLlSlotBytes +
                            threadIdx.x * kAtomBytes;
    return channel_.args.staging[owner] + offset;
  }

  // A thread wipes just the words that it may send next, so its own order suffices.
  QR_DEVICE void wipe_next_set() const {
    QR_NO_UNROLL
    for (uint32_t i = 0; i < 2 * channel_.world; ++i) {
      const Exchange exchange = i % 2 == 0 ? Exchange::kShares : Exchange::kSums;
      std::byte* const at = slot(i / 2, exchange, channel_.rank, 1);
      store_word_pair(at, {});
      store_word_pair(at + kLlShareBytes, {});
    }
  }

  Channel& channel_;
  const uint32_t flag_;
  bool compared_ = false;
};

}  // namespace qr::gpu
