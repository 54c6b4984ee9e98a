// Large all-reduces, reduce-scatters and all-gathers of aligned, contiguous data, with each stage
// as one Transfer. The wire is that of staged.cuh, so peers may run those kernels instead.
#pragma once

#include "kernels/gpu/algorithm/staged.cuh"
#include "kernels/gpu/device/transfer.cuh"
#include "kernels/gpu/protocol/simple.cuh"

namespace qr::gpu {

template <class Sum>
class Streamed {
 public:
  static constexpr bool kIsAlwaysInline = true;

  static QR_DEVICE void run(Context& context) {
    SimpleProtocol<> protocol(context);
    // A failure empties the protocol's slots, but a transfer writes through raw addresses.
    if (!context.sync_ok()) return;
    run_steps(protocol, context.call.route.last_stage(), [&](uint32_t stage, uint32_t round) {
      const Streamed tile(context, protocol, round);
      const Transfer transfer = tile.transfer_of(stage);
      TransferLoop<Sum, Sharing::kPrivate>(transfer, context.call.rule).run();
      if (transfer.sums && sends_shares(context.call))
        protocol.discard_shares(transfer.longest_bytes);
    });
  }

 private:
  static constexpr uint32_t kAll = ~0U;
  // An all-gather stores its own share as it sends it, which saves a load. But these tiles are sent
  // before the handshakes are compared.
  static constexpr uint32_t kEarlyRounds = 2;

  QR_DEVICE Streamed(const Context& context, const SimpleProtocol<>& protocol, uint32_t round)
      : call_(context.call),
        protocol_(protocol),
        tile_(Tile::divided(call_, context.part.block, round)),
        round_(round),
        rank_(context.rank),
        world_(context.world),
        turn_(min(threadIdx.x % kMaxGpuRanks, world_ - 1)) {}

  QR_DEVICE Transfer transfer_of(uint32_t stage) const {
    if (stage == 0) return send();
    return stage == 2 || gathers(call_.collective) ? gather(stage) : sum();
  }

  QR_DEVICE Transfer send() const {
    const Exchange exchange = exchange_of(call_, 0);
    const bool scatters = exchange == Exchange::kShares;
    const uint32_t peer = rank_after(turn_ + 1);
    const uint32_t sent = copies(exchange);
    return {.turns = scatters ? world_ - 1 : 1,
            .copies = sent + (copies_own_share() && round_ >= kEarlyRounds ? 1 : 0),
            .longest_bytes = tile_.share_bytes(0),
            .size_bytes = tile_.share_bytes(peer),
            .sources = {input(scatters ? peer : 0)},
            .targets = {scatters || turn_ < sent ? protocol_.send_address(exchange, peer)
                                                 : output(rank_)},
            .staged_targets = scatters ? kAll : (1U << sent) - 1};
  }

  // A two-shot call sends the sum before it stores it. In a reduce, only the root has an output.
  QR_DEVICE Transfer sum() const {
    const uint32_t share = sends_shares(call_) ? rank_ : 0;
    const uint32_t sent = call_.route.last_stage() == 2 ? copies(Exchange::kSums) : 0;
    return {
        .turns = world_,
        .copies = sent + (has_output() ? 1 : 0),
        .sums = true,
        .longest_bytes = tile_.share_bytes(share),
        .size_bytes = tile_.share_bytes(share),
        .sources = {turn_ == rank_ ? input(share)
                                   : protocol_.receive_address(exchange_of(call_, 0), turn_)},
        .targets = {turn_ < sent ? protocol_.send_address(Exchange::kSums, rank_after(turn_ + 1))
                                 : tile_.start(call_.buffers[rank_].out, share)},
        .staged_sources = ~(1U << rank_),
        .staged_targets = (1U << sent) - 1};
  }

  // An all-gather's own share comes first: in an in-place call, a peer's share may overwrite it.
  QR_DEVICE Transfer gather(uint32_t stage) const {
    const uint32_t own = copies_own_share() && round_ < kEarlyRounds ? 1 : 0;
    const uint32_t from = rank_after(turn_ + 1 - own);
    return {
        .turns = world_ - 1 + own,
        .longest_bytes = has_output() ? tile_.share_bytes(0) : 0,
        .size_bytes = has_output() ? tile_.share_bytes(from) : 0,
        .sources = {from == rank_ ? input(0)
                                  : protocol_.receive_address(exchange_of(call_, stage - 1), from)},
        .targets = {output(from)},
        .staged_sources = kAll << own};
  }

  // A rank that pushes need not push to itself.
  QR_DEVICE uint32_t copies(Exchange exchange) const {
    return min(protocol_.copies(exchange), world_ - 1);
  }
  QR_DEVICE uint32_t rank_after(uint32_t distance) const {
    return wrapped(rank_ + distance, world_);
  }
  QR_DEVICE bool copies_own_share() const {
    return gathers(call_.collective) && input(0) != output(rank_);
  }
  QR_DEVICE bool has_output() const { return call_.buffers[rank_].out != nullptr; }
  QR_DEVICE std::byte* input(uint32_t share) const {
    return tile_.start(call_.buffers[rank_].in, share) + share * call_.prologue.layout.share_pitch;
  }
  QR_DEVICE std::byte* output(uint32_t share) const {
    return tile_.start(call_.buffers[rank_].out, share) + share * call_.epilogue.layout.share_pitch;
  }

  const CallView& call_;
  const SimpleProtocol<>& protocol_;
  const Tile tile_;
  const uint32_t round_;
  const uint32_t rank_;
  const uint32_t world_;
  const uint32_t turn_;  // which source and target this lane describes
};

}  // namespace qr::gpu
