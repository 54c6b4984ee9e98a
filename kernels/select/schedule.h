// The order of a staged collective's work, for every algorithm, back end and executor.
//
// Tiles move through a pipeline of stages. Stage 0 sends a tile; each later stage works on what the
// peers wrote in the stage before. In step s, stage k has tile s - k, so a step needs one wait and
// one signal however many stages it has. docs/design.md has a timeline.
#pragma once

#include <cstdint>
#include <type_traits>

#if defined(__CUDACC__) || defined(__HIP__)
#define QR_HOST_OR_DEVICE __device__ __forceinline__
#define QR_KEEP_ROLLED _Pragma("unroll 1")
#else
#define QR_HOST_OR_DEVICE inline
#define QR_KEEP_ROLLED
#endif

namespace qr {

// A stage's number as a type, for kernels that compile each stage apart.
template <uint32_t kNumber>
using StageNumber = std::integral_constant<uint32_t, kNumber>;

// Calls `body` with the stages from 0 to `last`, until it returns false.
template <class Body>
QR_HOST_OR_DEVICE bool each_stage(uint32_t last, Body body) {
  QR_KEEP_ROLLED
  for (uint32_t stage = 0; stage <= last; ++stage) {
    if (!body(stage)) return false;
  }
  return true;
}

template <uint32_t kLast, class Body>
QR_HOST_OR_DEVICE bool each_stage(StageNumber<kLast> last, Body body) {
  if constexpr (kLast == 0) {
    return body(last);
  } else {
    return each_stage(StageNumber<kLast - 1>(), body) && body(last);
  }
}

// Runs one of the `tiles + last_stage` steps, as `run_stage(stage, tile)` for each stage that has a
// tile. `peers.wait(step)` returns true once all peers have signalled the step before; after false,
// the call is over.
template <class LastStage, class Peers, class RunStage>
QR_HOST_OR_DEVICE bool run_step(uint32_t step, uint32_t tiles, LastStage last_stage, Peers& peers,
                                RunStage run_stage) {
  const bool is_done = each_stage(last_stage, [&](auto stage) {
    // Sending needs nothing of the peers, so it comes before the wait and overlaps it.
    if (stage == 1 && step != 0 && !peers.wait(step)) return false;
    // The difference wraps for a stage that no tile has reached yet.
    if (step - stage < tiles) run_stage(stage, step - stage);
    return true;
  });
  // The last step writes nothing for peers. The next call's first signal tells them that it ended.
  if (is_done && step + 1 < tiles + last_stage) peers.signal();
  return is_done;
}

}  // namespace qr
