// The wire form for large messages: a block writes a step's data into the ring, then one flag.
//
// Step s writes area s and reads area s - 1, of kRingDepth. A block starts to write area s once its
// peers have published step s - 2, in which they last read it.
//
// Shares are pushed to their owner. What goes to all is written once, at home, and pulled; or, if
// the plan pushes, it is written to every rank, which then reads only its own memory.
#pragma once

#include "kernels/gpu/channel/wait.cuh"
#include "kernels/gpu/device/span.cuh"
#include "kernels/gpu/protocol/exchange.h"

namespace qr::gpu {

class SimpleProtocol {
 public:
  static constexpr bool kOnePass = false;
  static constexpr int kUnrolledSteps = 1;

  QR_DEVICE explicit SimpleProtocol(Channel& channel) : channel_(channel) {
    const KernelArgs& args = channel.args;
    if (channel.waits()) channel.send_handshake();
    area_ = (channel.waits() ? channel.steps : args.only_step) % kRingDepth;
  }

  // The steps that this launch runs, of the `steps` that the block's tiles take.
  QR_DEVICE uint32_t first_step() const { return channel_.waits() ? 0 : channel_.args.only_step; }
  QR_DEVICE uint32_t end_step(uint32_t steps) const {
    return channel_.waits() ? steps : min(steps, first_step() + 1);
  }

  // Where this step's data goes. `to` does not count for data that is pulled.
  QR_DEVICE Window outbox(Exchange exchange, uint32_t to, uint32_t size_bytes) const {
    return slot(is_pushed(exchange) ? to : channel_.rank, area_,
                slot_number(exchange, channel_.rank), size_bytes);
  }

  // What a rank sent in the step before.
  QR_DEVICE Window inbox(Exchange exchange, uint32_t from, uint32_t size_bytes) const {
    return slot(is_pushed(exchange) ? channel_.rank : from, last_area(),
                slot_number(exchange, from), size_bytes);
  }

  // The same two for the rank's own copy, where staging is far.
  QR_DEVICE std::byte* near_outbox() const { return near_slot(area_); }
  QR_DEVICE std::byte* near_inbox() const { return near_slot(last_area()); }

  template <Exchange kExchange = Exchange::kShares>
  QR_DEVICE void send(uint32_t to, uint32_t size_bytes, uint32_t index,
                      const Packet<1>& packet) const {
    store<Sharing::kStaging>(outbox(kExchange, to, size_bytes), index * kAtomBytes, packet.atom[0]);
  }

  template <Exchange kExchange>
  QR_DEVICE void send_to_all(uint32_t size_bytes, uint32_t index, const Packet<1>& packet) const {
    send<kExchange>(channel_.rank, size_bytes, index, packet);
    if (__builtin_expect(!channel_.args.pushes, 1)) return;
    // Each rank starts at its neighbour, so that no two write to the same peer at once.
    QR_NO_UNROLL
    for (uint32_t ahead = channel_.rank + 1; ahead < channel_.rank + channel_.world; ++ahead) {
      send<kExchange>(ahead < channel_.world ? ahead : ahead - channel_.world, size_bytes, index,
                      packet);
    }
  }

  template <Exchange kExchange, int kSources, int kPackets, class Sources>
  QR_DEVICE void receive(uint32_t first, Sources source_of,
                         Packet<1> (&packets)[kSources][kPackets]) const {
    QR_UNROLL
    for (int i = 0; i < kSources; ++i) {
      const Window from = inbox(kExchange, source_of(i).rank, source_of(i).size_bytes);
      QR_UNROLL
      for (int j = 0; j < kPackets; ++j) {
        packets[i][j] = {
            {load<Sharing::kStaging, Atom>(from, (first + j * kThreads) * kAtomBytes)}};
      }
    }
  }

  // Every thread of the block must call, once it has read the shares that it received.
  QR_DEVICE void discard_shares(uint32_t size_bytes) const {
    if (!kCanDiscard || channel_.world <= 2 || channel_.args.staging_is_far) return;
    sync_block();
    const Window first = inbox(Exchange::kShares, 0, size_bytes);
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
    if (step == 1) await_handshake<false>(channel_);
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
  QR_DEVICE bool is_pushed(Exchange exchange) const {
    return exchange == Exchange::kShares || channel_.args.pushes;
  }

  // A pulled input may fill all W slots. A pulled sum takes the one that no peer's share needs,
  // and pushed sums have W of their own.
  QR_DEVICE uint32_t slot_number(Exchange exchange, uint32_t sender) const {
    if (exchange == Exchange::kInputs) return channel_.args.pushes ? sender : 0;
    return exchange == Exchange::kSums && channel_.args.pushes ? channel_.world + sender : sender;
  }

  QR_DEVICE uint32_t last_area() const { return area_ == 0 ? kRingDepth - 1 : area_ - 1; }

  QR_DEVICE std::byte* near_slot(uint32_t area) const {
    const uint32_t offset = (this_block() * kRingDepth + area) * channel_.args.layout.slot_bytes;
    return channel_.args.near[channel_.rank] + offset;
  }

  QR_DEVICE Window slot(uint32_t owner, uint32_t area, uint32_t number, uint32_t size_bytes) const {
    const StagingLayout& layout = channel_.args.layout;
    const uint32_t offset = layout.ring_offset + this_block() * layout.ring_channel_bytes +
                            (area * layout.area_slots + number) * layout.slot_bytes;
    // After a failure the counters stand still, so a send would overwrite what a late peer reads.
    return {channel_.args.staging[owner] + offset,
            channel_.ok ? round_up(size_bytes, kAtomBytes) : 0};
  }

  Channel& channel_;
  uint32_t area_;
};

}  // namespace qr::gpu
