// The exact algorithms that go through staging: which primitive each stage of the schedule runs.
#pragma once

#include "kernels/gpu/protocol/context.cuh"
#include "kernels/gpu/protocol/exchange.h"
#include "kernels/gpu/protocol/tiles.cuh"
#include "kernels/select/schedule.h"

namespace qr::gpu {

// For the kernels that serve several collectives and algorithms.
QR_DEVICE bool sends_shares(const CallView& call) {
  return call.route.algorithm == Algorithm::kTwoShot || scatters(call.collective);
}

// What stage `number` sends, and the next stage receives.
QR_DEVICE Exchange exchange_of(const CallView& call, uint32_t number) {
  if (number != 0) return Exchange::kSums;
  return sends_shares(call) ? Exchange::kShares : Exchange::kInputs;
}

// Runs the steps of this launch: all of them inline, and one under the daemon executor.
template <class ProtocolType, class LastStage, class RunStage>
QR_DEVICE void run_steps(ProtocolType& protocol, LastStage last_stage, RunStage run_stage) {
  const uint32_t tiles = protocol.tiles();
  QR_UNROLL_BY(ProtocolType::kUnrolledSteps)
  for (uint32_t step = protocol.first_step(); step < protocol.end_step(tiles + last_stage);
       ++step) {
    if (!run_step(step, tiles, last_stage, protocol, run_stage)) return;
  }
}

// A single exchange. A rank sends its whole tile to all, or a share to each, and then sums or
// copies what it has received.
//
//             sums                     copies
//   kInputs   one-shot all-reduce      all-gather
//   kShares   reduce-scatter           all-to-all
template <class Primitives, Exchange kExchange = Exchange::kInputs, bool kSums = true>
struct OneShot {
  using Position = typename Primitives::Protocol::Position;
  static constexpr bool kIsAlwaysInline = Primitives::Protocol::kIsLl;

  static QR_DEVICE void run(Context& context) {
    typename Primitives::Protocol protocol(context);
    const Primitives primitives(context, protocol);
    run_steps(
        protocol, StageNumber<1>(), [&]<uint32_t kStage>(StageNumber<kStage>, uint32_t round) {
          const Tile tile = Tile::undivided<Position>(context.call, context.part.block, round);
          if constexpr (kStage == 0 && kExchange == Exchange::kInputs) {
            primitives.send_input(tile);
          } else if constexpr (kStage == 0) {
            primitives.send_shares(tile);
          } else if constexpr (kSums) {
            primitives.template sum_and_store<kExchange>(tile);
          } else {
            primitives.template gather<kExchange>(tile);
          }
        });
  }
};

// A reduce-scatter and an all-gather: rank r sums share r of each tile, and sends the sum to all.
template <class Primitives>
struct TwoShot {
  using Position = typename Primitives::Protocol::Position;
  static constexpr bool kIsAlwaysInline = Primitives::Protocol::kIsLl;

  static QR_DEVICE void run(Context& context) {
    typename Primitives::Protocol protocol(context);
    const Primitives primitives(context, protocol);
    run_steps(protocol, StageNumber<2>(),
              [&]<uint32_t kStage>(StageNumber<kStage>, uint32_t round) {
                const Tile tile = Tile::divided<Position>(context.call, context.part.block, round);
                if constexpr (kStage == 0) {
                  primitives.send_shares(tile);
                } else if constexpr (kStage == 1) {
                  primitives.sum_and_forward(tile);
                } else {
                  primitives.template gather<Exchange::kSums>(tile);
                }
              });
  }
};

}  // namespace qr::gpu
