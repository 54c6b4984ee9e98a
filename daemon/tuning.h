// Where each algorithm and form is the fastest.
#pragma once

#include "proto/plan.h"

namespace qr::daemon {

// What a tuning depends on.
struct Setting {
  BackendKind backend;
  Executor executor;
  Link link;
  uint32_t world;
  uint32_t ranks_per_gpu;    // on the fullest GPU; 0 on the CPU
  uint32_t resident_blocks;  // that the smallest GPU holds
};

Tuning default_tuning(const Setting& setting);

}  // namespace qr::daemon
