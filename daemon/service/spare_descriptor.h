// Reserves one descriptor slot, to be given up for a step that must work at the descriptor limit.
#pragma once

#include <sys/eventfd.h>

#include "proto/base/fd.h"

namespace qr::daemon {

class SpareDescriptor {
 public:
  SpareDescriptor() { take(); }

  // If no slot is free, a later call tries again.
  void take() {
    if (!fd_) fd_.reset(eventfd(0, EFD_CLOEXEC));
  }
  void give_up() { fd_.reset(); }

 private:
  Fd fd_;
};

}  // namespace qr::daemon
