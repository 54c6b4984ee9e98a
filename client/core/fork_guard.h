// A forked child must not keep a rank's connection to the daemon open, nor act as the rank.
#pragma once

#include <cstdint>

#include "proto/base/fd.h"

namespace qr::client {

// A counter that is incremented in the child at every fork.
uint64_t fork_generation();

// A descriptor that forked children close.
class PrivateFd {
 public:
  explicit PrivateFd(Fd fd);
  PrivateFd(PrivateFd&&) noexcept = default;
  PrivateFd& operator=(PrivateFd&&) = delete;
  ~PrivateFd();

  const Fd& fd() const { return fd_; }
  int get() const { return fd_.get(); }

 private:
  Fd fd_;
};

}  // namespace qr::client
