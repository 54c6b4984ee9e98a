// The algorithm for every collective with a lossy codec. It follows the exact algorithms' schedule,
// but all stages share one loop, so that a single copy of the codec stays in the instruction cache.
// All ranks must get the same bits, so a rank also decodes its own copy of what it sent to all.
#pragma once

#include "kernels/gpu/algorithm/staged.cuh"
#include "kernels/gpu/codec/lossy_stage.cuh"
#include "kernels/gpu/protocol/simple.cuh"

namespace qr::gpu {

template <Codec kCodec, int kValueBytes, bool kIsRefined = false>
class LossyAlgorithm {
 public:
  static constexpr bool kIsAlwaysInline = false;

  static QR_DEVICE void run(Context& context) {
    // A peer's column_scales kernel may see this handshake in place of the one that released this
    // rank's offer.
    if (kIsRefined && context.call.row_length != 0 && context.part.block == 0) fence();
    SimpleProtocol<> protocol(context);
    // Stop if the group has failed. A failure empties the protocol's slots, but these stages write
    // through raw addresses.
    if (!context.sync_ok()) return;
    run_steps(protocol, context.call.route.last_stage(),
              [&](uint32_t stage, uint32_t round) { run_stage(context, protocol, stage, round); });
  }

 private:
  static QR_DEVICE Stage describe_stage(const Context& context, uint32_t number) {
    const CallView& call = context.call;
    const uint32_t rank = context.rank;
    const uint32_t world = context.world;
    if (number == 0) {
      return {.origin = rank + 1,
              .shares = sends_shares(call) ? world - 1 : 1,
              .loads = true,
              .sends = true};
    }
    if (number == 2 || gathers(call.collective))
      return {.origin = rank, .shares = world, .wires = 1};
    if (!sends_shares(call)) return {.origin = 0, .shares = 1, .wires = world, .sums = true};
    return {.origin = rank,
            .shares = 1,
            .wires = world - 1,
            .loads = true,
            .sums = true,
            .sends = call.route.last_stage() == 2};
  }

  static QR_DEVICE bool is_plain(const Layout& layout, const std::byte* data) {
    return layout.row_bytes == 0 &&
           (reinterpret_cast<uintptr_t>(data) | layout.share_pitch) % kAtomBytes == 0;
  }

  static QR_DEVICE void run_stage(const Context& context, const SimpleProtocol<>& protocol,
                                  uint32_t number, uint32_t round) {
    constexpr uint32_t kPassRows = kThreads / kRowRuns;
    const CallView& call = context.call;
    const Tile tile = Tile::divided(call, context.part.block, round);
    const Prologue& prologue = call.prologue;
    const Epilogue& epilogue = call.epilogue;
    const Link& link = context.group.link;
    std::byte* const in = call.buffers[context.rank].in;
    std::byte* const out = call.buffers[context.rank].out;
    const Exchange received = exchange_of(call, number - 1);
    const Exchange sent = exchange_of(call, number);
    Stage stage = describe_stage(context, number);
    if (stage.shares == 0 || (!stage.sends && out == nullptr)) return;
    if constexpr (kIsRefined) {
      // A parked block has sent this tile already, and doing so again would add its new carry.
      if (number == 0 && round != 0 && round == context.part.first_step) return;
      if (call.row_length != 0) stage.first_column = tile.offset() / kValueBytes % call.row_length;
    }

    // Every share of a tile is padded with zeros to the length of the first, so that accesses to
    // staging need no bounds checks.
    const uint32_t rows = ceil_div(tile.share_bytes(0), kCodecRowValues * kValueBytes);
    stage.block = context.part.block;
    stage.round = round;
    stage.passes = (rows + kPassRows - 1 - threadIdx.x / kRowRuns) / kPassRows;
    const uint32_t turn = min(threadIdx.x % kMaxGpuRanks, context.world - 1);
    const uint32_t share = stage.rank_at(turn, context.world);
    const bool is_whole = tile.size_bytes() == call.route.tile_bytes;
    stage.loads_plainly =
        stage.loads && is_whole && prologue.slabs.count == 0 && is_plain(prologue.layout, in);
    stage.stores_plainly = is_whole && !epilogue.norm.exists() && is_plain(epilogue.layout, out);
    // The rank that sums a share reads its own values from its input, and not from staging.
    const uint32_t from = stage.rank_at(
        turn + (stage.sums && stage.loads && !stage.loads_plainly ? 1 : 0), context.world);
    if (stage.loads_plainly && turn < stage.shares) {
      stage.sources = {tile.start(in, share) + share * prologue.layout.share_pitch};
    } else if (link.staging_is_remote && from == context.rank) {
      stage.sources = {protocol.local_receive_address()};
    } else {
      stage.sources = {protocol.receive_address(received, from)};
    }
    stage.targets = {stage.sends ? protocol.send_address(sent, share)
                                 : tile.start(out, share) + share * epilogue.layout.share_pitch};
    stage.copies = protocol.copies(sent);
    if (link.staging_is_remote && sent != Exchange::kShares)
      stage.local_copy = protocol.local_send_address();

    StageLoop<kCodec, kValueBytes, kIsRefined>(context.args, stage).run();
  }
};

}  // namespace qr::gpu
