// Every collective with a lossy codec, as two or three stages in each step. Stage 0 has the newest
// tile. All ranks must get the same bits, so each decodes what it has sent to all.
#pragma once

#include "kernels/gpu/codec/lossy_stage.cuh"
#include "kernels/gpu/protocol/simple.cuh"

namespace qr::gpu {

template <Codec kCodec, int kValueBytes>
class LossyAlgorithm {
 public:
  static QR_DEVICE void run(Channel& channel) {
    const KernelArgs& args = channel.args;
    SimpleProtocol link(channel);
    const uint32_t tiles = args.route.tiles_of(this_block());
    const uint32_t lag = args.route.lag();
    // After a failure the counters stand still, so a send would overwrite what a late peer reads.
    if (!channel.agree()) return;

    QR_NO_UNROLL
    for (uint32_t step = link.first_step(); step < link.end_step(tiles + lag); ++step) {
      QR_NO_UNROLL
      for (uint32_t number = 0; number <= min(lag, step); ++number) {
        if (number == 1 && !link.await(step)) return;
        if (step - number < tiles) run_stage(channel, link, number, Tile(args, step - number));
      }
      // The last step only reads. The next call's first step speaks for it.
      if (step + 1 < tiles + lag) link.publish();
    }
  }

 private:
  static QR_DEVICE bool splits(const KernelArgs& args) {
    return args.route.algorithm == Algorithm::kTwoShot || scatters(args.collective);
  }

  // What stage `number` sends, and the one after it receives.
  static QR_DEVICE Exchange exchange_of(const KernelArgs& args, uint32_t number) {
    if (number != 0) return Exchange::kSums;
    return splits(args) ? Exchange::kShares : Exchange::kInputs;
  }

  static QR_DEVICE Stage kind_of(const Channel& channel, uint32_t number) {
    const KernelArgs& args = channel.args;
    const uint32_t rank = channel.rank;
    const uint32_t world = channel.world;
    if (number == 0) return {rank + 1, splits(args) ? world - 1 : 1, 0, true, false, true};
    if (number == 2 || gathers(args.collective)) return {rank, world, 1, false, false, false};
    if (splits(args)) return {rank, 1, world - 1, true, true, args.route.lag() == 2};
    return {0, 1, world, false, true, false};
  }

  static QR_DEVICE bool is_plain(const Layout& layout, const std::byte* data) {
    return layout.row_bytes == 0 &&
           (reinterpret_cast<uintptr_t>(data) | layout.share_pitch) % kAtomBytes == 0;
  }

  static QR_DEVICE void run_stage(const Channel& channel, const SimpleProtocol& link,
                                  uint32_t number, const Tile& tile) {
    constexpr uint32_t kPassRows = kThreads / kRowRuns;
    const KernelArgs& args = channel.args;
    const Ends& ends = args.ends;
    std::byte* const in = args.in[channel.rank];
    std::byte* const out = args.out[channel.rank];
    const Exchange received = exchange_of(args, number - 1);
    const Exchange sent = exchange_of(args, number);
    Stage stage = kind_of(channel, number);
    if (stage.shares == 0 || (!stage.sends && out == nullptr)) return;

    // Zeros make every share of a tile as long as its first, so that staging needs no bounds.
    const uint32_t rows = ceil_div(tile.share_bytes(0), kCodecRowValues * kValueBytes);
    stage.round = tile.round();
    stage.passes = (rows + kPassRows - 1 - threadIdx.x / kRowRuns) / kPassRows;
    const uint32_t turn = min(threadIdx.x % kMaxGpuRanks, channel.world - 1);
    const uint32_t share = stage.rank_at(turn, channel.world);
    const bool is_whole = tile.size_bytes() == args.route.tile_bytes;
    stage.loads_plainly = stage.loads && is_whole && ends.slabs.count == 0 && is_plain(ends.in, in);
    stage.stores_plainly = is_whole && ends.norm.residual == nullptr && is_plain(ends.out, out);
    // An owner's own input stands where its wire would.
    const uint32_t from = stage.rank_at(
        turn + (stage.sums && stage.loads && !stage.loads_plainly ? 1 : 0), channel.world);
    if (stage.loads_plainly && turn < stage.shares) {
      stage.sources = {tile.start(in, share) + share * ends.in.share_pitch};
    } else if (args.staging_is_far && from == channel.rank) {
      stage.sources = {link.near_inbox()};
    } else {
      stage.sources = {link.inbox(received, from, 0).base};
    }
    stage.targets = {stage.sends ? link.outbox(sent, share, 0).base
                                 : tile.start(out, share) + share * ends.out.share_pitch};
    if (args.pushes && sent != Exchange::kShares) stage.copies = channel.world;
    if (args.staging_is_far && sent != Exchange::kShares) stage.near = link.near_outbox();

    StageLoop<kCodec, kValueBytes>(args, stage).run();
  }
};

}  // namespace qr::gpu
