// The step flags between one thread of a CPU rank and the same thread of each peer.
#pragma once

#include "kernels/cpu/fifos.h"

namespace qr::cpu {

class Steps {
 public:
  Steps(ControlBlock& control, const Fifos& fifos, uint32_t thread, uint64_t first_step)
      : control_(control), fifos_(fifos), thread_(thread), count_(first_step) {}

  // It runs on from call to call.
  uint64_t count() const { return count_; }

  void signal() {
    // Pairs with the acquire in wait(): a step's writes come before its count.
    store_release(count_of(control_.rank()), ++count_);
    tap_doorbell(control_.own().doorbell);
  }

  // Waits until all ranks have signalled as often as this one.
  Result<> wait() const {
    const auto behind = [&] {
      RankSet ranks = 0;
      for (int rank = 0; rank < control_.world(); ++rank)
        ranks |= RankSet{load_acquire(count_of(rank)) < count_} << rank;
      return ranks;
    };
    return control_.await(behind, {.call = control_.own().calls, .is_helper = thread_ != 0});
  }

 private:
  uint64_t& count_of(int rank) const { return fifos_.flags[rank]->steps[thread_].count; }

  ControlBlock& control_;
  const Fifos& fifos_;
  const uint32_t thread_;
  alignas(kCacheLineBytes) uint64_t count_;
};

}  // namespace qr::cpu
