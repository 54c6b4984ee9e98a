// One-shot: every rank gets every input and sums them all.
#pragma once

#include "kernels/gpu/channel.cuh"
#include "kernels/gpu/tiles.cuh"

namespace qr::gpu {

template <class Steps>
struct OneShot {
  // Sending a tile overlaps the wait for the one before it.
  static QR_DEVICE void run(Channel& channel) {
    const KernelArgs& args = channel.args;
    using Link = typename Steps::Link;
    Link link(channel);
    const Steps steps(channel, link);
    const uint32_t tiles = Link::kOnePass ? 1 : args.route.tiles_of(this_block());

    QR_UNROLL_BY(Link::kUnrolledSteps)
    for (uint32_t step = link.first_step(); step < link.end_step(tiles + 1); ++step) {
      if (step < tiles) steps.send_input(Tile(args, step));
      if (step >= 1 && !link.await(step)) return;
      if (step >= 1) steps.sum_inputs(Tile(args, step - 1));
      // The last step only reads. The next call's first step speaks for it.
      if (step < tiles) link.publish();
    }
  }
};

}  // namespace qr::gpu
