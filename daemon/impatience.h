// Keeps a client's descriptors from holding up the daemon.
//
// A client can send any descriptor along, and whoever reads or closes the connection may be the
// last to close it. For a lingering socket, that waits as long as its owner likes, or until a
// signal.
#pragma once

#include <ctime>
#include <optional>

namespace qr::daemon {

// While it lives, signals interrupt the waits of the thread that made it.
class Impatience {
 public:
  Impatience();
  Impatience(const Impatience&) = delete;
  Impatience& operator=(const Impatience&) = delete;
  ~Impatience();

 private:
  std::optional<timer_t> timer_;
};

}  // namespace qr::daemon
