// The collectives of a single exchange. A rank sends its whole tile to all, or a share to each, and
// then sums or keeps what it has received.
//
//             sums                     keeps
//   kInputs   one-shot all-reduce      all-gather
//   kShares   reduce-scatter           all-to-all
#pragma once

#include "kernels/gpu/channel/channel.cuh"
#include "kernels/gpu/protocol/exchange.h"
#include "kernels/gpu/protocol/tiles.cuh"

namespace qr::gpu {

template <class Primitives, Exchange kExchange = Exchange::kInputs, bool kSums = true>
struct OneShot {
  // Sending a tile overlaps the wait for the one before it.
  static QR_DEVICE void run(Channel& channel) {
    const KernelArgs& args = channel.args;
    using Link = typename Primitives::Link;
    Link link(channel);
    const Primitives steps(channel, link);
    const uint32_t tiles = Link::kOnePass ? 1 : args.route.tiles_of(this_block());

    QR_UNROLL_BY(Link::kUnrolledSteps)
    for (uint32_t step = link.first_step(); step < link.end_step(tiles + 1); ++step) {
      if (step < tiles) send(steps, Tile::undivided(args, step));
      if (step >= 1 && !link.await(step)) return;
      if (step >= 1) receive(steps, Tile::undivided(args, step - 1));
      // The last step only reads. The next call's first step speaks for it.
      if (step < tiles) link.publish();
    }
  }

 private:
  static QR_DEVICE void send(const Primitives& steps, const Tile& tile) {
    if constexpr (kExchange == Exchange::kInputs) {
      steps.send_input(tile);
    } else {
      steps.send_shares(tile);
    }
  }

  static QR_DEVICE void receive(const Primitives& steps, const Tile& tile) {
    if constexpr (kSums) {
      steps.template sum_and_store<kExchange>(tile);
    } else {
      steps.template gather<kExchange>(tile);
    }
  }
};

}  // namespace qr::gpu
