// Runs a call for all ranks of a made-up group, on the CPU and in this process, to see its result.
#pragma once

#include "kernels/api/daemon.h"

namespace qr {

class Rehearsal {
 public:
  // `on_fast_link` is Link::is_fast() of the real group.
  Rehearsal(uint32_t world, bool on_fast_link);

  // For f16, bf16 and f32. Returns rank 0's output; in a reduce-scatter, every rank's.
  Result<std::vector<float>> run(const Call& call, uint32_t row_length,
                                 const std::vector<const std::byte*>& inputs);

 private:
  Plan plan_{};
  std::unique_ptr<DaemonExecutor> executor_;
};

}  // namespace qr
