// The wire form for large messages: a block writes a step's data into the ring, then one flag.
//
// Step s writes area s and reads area s - 1, of kRingDepth. A block starts to write area s once its
// peers have published step s - 2, in which they last read it.
//
// Shares are pushed to their owner. What goes to all is written once, at home, and pulled.
#pragma once

#include "kernels/gpu/link.h"
#include "kernels/gpu/wait.cuh"

namespace qr::gpu {

class TileLink {
 public:
  static constexpr bool kOnePass = false;
  static constexpr bool kTreatsAllAlike = false;

  QR_DEVICE explicit TileLink(Channel& channel) : channel_(channel) {
    const KernelArgs& args = channel.args;
    if (channel.waits()) channel.greet();
    area_ = (channel.waits() ? channel.steps : args.only_step) % kRingDepth;
  }

  // The steps that this launch runs, of the `steps` that the block's tiles take.
  QR_DEVICE uint32_t first_step() const { return channel_.waits() ? 0 : channel_.args.only_step; }
  QR_DEVICE uint32_t end_step(uint32_t steps) const {
    return channel_.waits() ? steps : min(steps, first_step() + 1);
  }

  template <class Codec>
  QR_DEVICE void send(uint32_t to, uint32_t raw_bytes, uint32_t packet,
                      const typename Codec::Wire& wire) const {
    Codec::write(slot<Codec>(to, area_, channel_.rank, raw_bytes), packet, wire);
  }

  template <class Codec, Exchange kExchange>
  QR_DEVICE void send_to_all(uint32_t raw_bytes, uint32_t packet,
                             const typename Codec::Wire& wire) const {
    const uint32_t number = kExchange == Exchange::kInputs ? 0 : channel_.rank;
    Codec::write(slot<Codec>(channel_.rank, area_, number, raw_bytes), packet, wire);
  }

  template <class Codec, Exchange kExchange, int kSources, int kPackets, class Sources>
  QR_DEVICE void receive(uint32_t first, Sources source_of,
                         typename Codec::Wire (&wires)[kSources][kPackets]) const {
    QR_UNROLL
    for (int i = 0; i < kSources; ++i) {
      const Source source = source_of(i);
      const uint32_t owner = kExchange == Exchange::kShares ? channel_.rank : source.rank;
      const uint32_t number = kExchange == Exchange::kInputs ? 0 : source.rank;
      const Window from = slot<Codec>(owner, last_area(), number, source.raw_bytes);
      QR_UNROLL
      for (int j = 0; j < kPackets; ++j) wires[i][j] = Codec::read(from, first + j * kThreads);
    }
  }

  // Every thread of the block must call, once it has read the shares that it received.
  template <class Codec>
  QR_DEVICE void discard_shares(uint32_t raw_bytes) const {
    if (!kCanDiscard || channel_.world <= 2 || channel_.args.staging_is_far) return;
    sync_block();
    const Window first = slot<Codec>(channel_.rank, last_area(), 0, raw_bytes);
    QR_NO_UNROLL
    for (uint32_t at = threadIdx.x * kLineBytes; at < first.size_bytes;
         at += kThreads * kLineBytes) {
      for (uint32_t from = 0; from < channel_.world; ++from) {
        if (from != channel_.rank)
          discard_line(first.base + from * channel_.args.layout.slot_bytes + at);
      }
    }
  }

  // Waits until the peers have finished the step before `step`. False if the group has failed.
  QR_DEVICE bool await(uint32_t step) {
    if (!channel_.waits()) return true;
    if (step == 1) await_greeting<false>(channel_);
    await_step(channel_);
    if (!channel_.agree()) return false;
    if (step == 1) admit_next_kernel();
    return true;
  }

  // await() has compared the signatures already.
  QR_DEVICE bool may_store() const { return true; }

  QR_DEVICE void publish() {
    if (channel_.waits()) publish_step(channel_);
    area_ = area_ == kRingDepth - 1 ? 0 : area_ + 1;
  }

 private:
  QR_DEVICE uint32_t last_area() const { return area_ == 0 ? kRingDepth - 1 : area_ - 1; }

  template <class Codec>
  QR_DEVICE Window slot(uint32_t owner, uint32_t area, uint32_t number, uint32_t raw_bytes) const {
    const StagingLayout& layout = channel_.args.layout;
    const uint32_t offset = layout.ring_offset + this_block() * layout.ring_channel_bytes +
                            (area * channel_.world + number) * layout.slot_bytes;
    // After a failure the counters stand still, so a send would overwrite what a late peer reads.
    return {channel_.args.staging[owner] + offset, channel_.ok ? Codec::wire_bytes(raw_bytes) : 0};
  }

  Channel& channel_;
  uint32_t area_;
};

}  // namespace qr::gpu
