// Where each algorithm and form is the fastest.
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
  uint32_t ranks_per_gpu;  // on the fullest GPU; 0 on the CPU

  auto operator<=>(const Setting&) const = default;
};

// `resident_blocks` is what the smallest GPU holds at once. `over_pcie` is of the peer link.
Tuning default_tuning(const Setting& setting, uint32_t resident_blocks, bool over_pcie = false);

}  // namespace qr::daemon
