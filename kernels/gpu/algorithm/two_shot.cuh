// Two-shot: rank r sums share r of each tile and sends the result to all.
#pragma once

#include "kernels/gpu/channel/channel.cuh"
#include "kernels/gpu/protocol/exchange.h"
#include "kernels/gpu/protocol/tiles.cuh"

namespace qr::gpu {

template <class Primitives>
struct TwoShot {
  // Three tiles are under way at once, so both exchanges share one fence and one flag a step.
  static QR_DEVICE void run(Channel& channel) {
    const KernelArgs& args = channel.args;
    using Link = typename Primitives::Link;
    Link link(channel);
    const Primitives steps(channel, link);
    const uint32_t tiles = Link::kOnePass ? 1 : args.route.tiles_of(this_block());

    QR_UNROLL_BY(Link::kUnrolledSteps)
    for (uint32_t step = link.first_step(); step < link.end_step(tiles + 2); ++step) {
      if (step < tiles) steps.send_shares(Tile(args, step));
      if (step >= 1 && !link.await(step)) return;
      if (step >= 1 && step <= tiles) steps.sum_and_forward(Tile(args, step - 1));
      if (step >= 2) steps.template gather<Exchange::kSums>(Tile(args, step - 2));
      // The last step only reads. The next call's first step speaks for it.
      if (step <= tiles) link.publish();
    }
  }
};

}  // namespace qr::gpu
