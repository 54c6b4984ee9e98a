// The Simple protocol, for large messages: a block writes a step's data into the ring, then fences
// and sets one flag for each peer.
//
// Step s writes area s and reads area s - 1, modulo kRingDepth. A block starts to write area s once
// its peers have signalled step s - 2, in which they last read it.
//
// Shares are pushed to their owner. Data for all ranks is written once, to the sender's own
// staging, and pulled. If the route pushes, it is written to every rank, which reads only its own
// staging.
#pragma once

#include "kernels/gpu/device/span.cuh"
#include "kernels/gpu/protocol/exchange.h"
#include "kernels/gpu/protocol/step_flags.cuh"

namespace qr::gpu {

template <bool kMayPush = true>
class SimpleProtocol {
 public:
  static constexpr bool kIsLl = false;
  static constexpr int kUnrolledSteps = 1;
  using Position = uint64_t;  // within a message

  QR_DEVICE explicit SimpleProtocol(Context& context) : context_(context), flags_(context) {
    if (context.is_inline) {
      send_handshake(context);
    } else {
      context.ring_area = context.call.only_step % kRingDepth;
    }
  }

  // ---- The schedule.

  QR_DEVICE uint32_t tiles() const { return context_.call.route.tiles_of(context_.part.block); }

  // The steps that this launch runs, of the `steps` that the block's tiles take.
  QR_DEVICE uint32_t first_step() const {
    return context_.is_inline ? context_.part.first_step : context_.call.only_step;
  }
  QR_DEVICE uint32_t end_step(uint32_t steps) const {
    return context_.is_inline ? steps : min(steps, first_step() + 1);
  }

  // Until the peers have finished the step before `step`. False if the block must stop.
  QR_DEVICE bool wait(uint32_t step) {
    if (!context_.is_inline) return true;
    if (step == 1) await_handshake<false>(context_);
    flags_.wait(step == 1);
    if (step == 1 ? context_.sync_ok_and_admit_next() : context_.sync_ok()) return true;
    // The step's first stage then runs again, and sends the same bytes.
    context_.resume_step = step;
    return false;
  }

  QR_DEVICE void signal() {
    if (context_.is_inline) flags_.signal();
    context_.ring_area = area() == kRingDepth - 1 ? 0 : area() + 1;
  }

  // wait() has compared the handshakes already.
  template <bool kAdmitsNext>
  QR_DEVICE bool may_store() const {
    return true;
  }

  // ---- Data.

  // Packet `index` of the share that rank `to` owns.
  QR_DEVICE void send(uint32_t to, uint32_t size_bytes, uint32_t index,
                      const Packet<1>& packet) const {
    context_.channel(to).put(outbox(Exchange::kShares, size_bytes), index, packet.atom[0]);
  }

  // Packets `first`, `first + kThreads` and so on. A rank that pushes goes on from its own staging
  // to its neighbour's, so that no two write to the same peer at once.
  template <Exchange kExchange, int kPackets>
  QR_DEVICE void send_to_all(uint32_t size_bytes, uint32_t first,
                             const Packet<1> (&packets)[kPackets]) const {
    const Slot slot = outbox(kExchange, size_bytes);
    uint32_t to = context_.rank;
    QR_NO_UNROLL
    do {
      QR_UNROLL
      for (int j = 0; j < kPackets; ++j)
        context_.channel(to).put(slot, first + j * kThreads, packets[j].atom[0]);
      to = to + 1 == context_.world ? 0 : to + 1;
    } while (is_pushed(kExchange) && to != context_.rank);
  }

  // What the sources sent in the step before.
  template <Exchange kExchange, int kSources, int kPackets, class Sources>
  QR_DEVICE void receive(uint32_t first, Sources source_of,
                         Packet<1> (&packets)[kSources][kPackets]) const {
    QR_UNROLL
    for (int i = 0; i < kSources; ++i) {
      const Source source = source_of(i);
      const PeerChannel channel = channel_from(kExchange, source.rank);
      const Slot slot = inbox(kExchange, source.rank, source.size_bytes);
      QR_UNROLL
      for (int j = 0; j < kPackets; ++j)
        packets[i][j] = {{channel.get(slot, first + j * kThreads)}};
    }
  }

  // Lets L2 drop the shares that were received without writing them back. Every thread of the block
  // must call, once it has read them.
  QR_DEVICE void discard_shares(uint32_t size_bytes) const {
    if (!kCanDiscard || context_.world <= 2 || context_.group.link.staging_is_remote) return;
    sync_block();
    const Window first =
        context_.channel(context_.rank).window(inbox(Exchange::kShares, 0, size_bytes));
    QR_NO_UNROLL
    for (uint32_t at = threadIdx.x * kLineBytes; at < first.size_bytes;
         at += kThreads * kLineBytes) {
      for (uint32_t from = 0; from < context_.world; ++from) {
        if (from != context_.rank)
          discard_line(first.base + from * context_.group.layout.slot_bytes + at);
      }
    }
  }

  // ---- The slots' addresses, for the codecs, which lay out a slot in their own way.

  QR_DEVICE std::byte* send_address(Exchange exchange, uint32_t to) const {
    return channel_to(exchange, to).window(outbox(exchange, 0)).base;
  }
  QR_DEVICE std::byte* receive_address(Exchange exchange, uint32_t from) const {
    return channel_from(exchange, from).window(inbox(exchange, from, 0)).base;
  }
  // To how many ranks' addresses each piece of data goes.
  QR_DEVICE uint32_t copies(Exchange exchange) const {
    return exchange != Exchange::kShares && is_pushed(exchange) ? context_.world : 1;
  }
  // The two addresses in the rank's local copy: see local_copy_bytes().
  QR_DEVICE std::byte* local_send_address() const { return local_slot(area()); }
  QR_DEVICE std::byte* local_receive_address() const { return local_slot(last_area()); }

 private:
  QR_DEVICE uint32_t area() const { return context_.ring_area; }
  QR_DEVICE uint32_t last_area() const { return area() == 0 ? kRingDepth - 1 : area() - 1; }

  // Pushed data lies in the receiver's staging, and pulled data in the sender's.
  QR_DEVICE bool is_pushed(Exchange exchange) const {
    return exchange == Exchange::kShares || (kMayPush && context_.call.route.pushes);
  }
  QR_DEVICE PeerChannel channel_to(Exchange exchange, uint32_t to) const {
    return context_.channel(is_pushed(exchange) ? to : context_.rank);
  }
  QR_DEVICE PeerChannel channel_from(Exchange exchange, uint32_t from) const {
    return context_.channel(is_pushed(exchange) ? context_.rank : from);
  }

  QR_DEVICE Slot outbox(Exchange exchange, uint32_t size_bytes) const {
    return slot(area(), slot_number(exchange, context_.rank), size_bytes);
  }
  QR_DEVICE Slot inbox(Exchange exchange, uint32_t from, uint32_t size_bytes) const {
    return slot(last_area(), slot_number(exchange, from), size_bytes);
  }

  // Shares take the sender's slot. A pulled sum does too, since no rank sends a share to itself;
  // pushed sums have W further slots. A pulled input starts at slot 0, and may fill all W.
  QR_DEVICE uint32_t slot_number(Exchange exchange, uint32_t sender) const {
    const bool pushes = is_pushed(exchange);
    if (exchange == Exchange::kInputs) return pushes ? sender : 0;
    return exchange == Exchange::kSums && pushes ? context_.world + sender : sender;
  }

  QR_DEVICE Slot slot(uint32_t in_area, uint32_t number, uint32_t size_bytes) const {
    const StagingLayout& layout = context_.group.layout;
    const uint32_t area_slots = kMayPush ? layout.area_slots : context_.world;
    const uint32_t offset = layout.ring_offset + context_.part.block * layout.ring_block_bytes +
                            (in_area * area_slots + number) * layout.slot_bytes;
    // Empty after a failure. The ring no longer advances, so a put could overwrite data that a late
    // peer is reading.
    return {offset, context_.ok ? round_up(size_bytes, kAtomBytes) : 0};
  }

  QR_DEVICE std::byte* local_slot(uint32_t in_area) const {
    const GroupView& group = context_.group;
    const uint32_t offset = (context_.part.block * kRingDepth + in_area) * group.layout.slot_bytes;
    return group.local_copies[context_.rank] + offset;
  }

  Context& context_;
  StepFlags flags_;
};

}  // namespace qr::gpu
