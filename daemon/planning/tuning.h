// Default tunings: the sizes at which each algorithm and protocol is the fastest.
#pragma once

#include <string>

#include "proto/wire/plan.h"

namespace qr::daemon {

// What a tuning depends on.
struct Setting {
  BackendKind backend;
  std::string model;  // of rank 0's GPU; empty on the CPU
  Executor executor;
  LinkKind link;
  uint32_t world;
  uint32_t ranks_per_gpu;  // on the GPU with the most ranks; 0 on the CPU

  auto operator<=>(const Setting&) const = default;
};

// `resident_blocks` is how many thread blocks the smallest GPU holds at once. `over_pcie` says that
// the peer link crosses PCIe.
Tuning default_tuning(const Setting& setting, uint32_t resident_blocks, bool over_pcie = false);

// For a plan on GPUs that has its number of blocks.
bool codec_outruns_link(const Setting& setting, const Plan& plan);
// The same, and for inline kernels.
uint32_t default_share_bytes(const Setting& setting, const Plan& plan);

}  // namespace qr::daemon
