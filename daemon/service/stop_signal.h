// Wakes the threads that poll it, so that they end.
#pragma once

#include <sys/eventfd.h>

#include <cstdio>
#include <cstdlib>

#include "proto/base/error.h"
#include "proto/base/fd.h"

namespace qr::daemon {

class StopSignal {
 public:
  Result<> open() {
    fd_.reset(eventfd(0, EFD_CLOEXEC));
    if (!fd_) return os_error(Status::kOutOfMemory, "cannot make an eventfd");
    return Ok{};
  }

  int fd() const { return fd_.get(); }

  void raise() const {
    if (!fd_ || eventfd_write(fd_.get(), 1) == 0) return;
    // Otherwise the daemon would wait for those threads for ever.
    std::perror("qreduced: cannot stop its threads");
    std::_Exit(1);
  }

 private:
  Fd fd_;
};

}  // namespace qr::daemon
