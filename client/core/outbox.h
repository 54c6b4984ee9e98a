// A rank's ordered queue of messages to the daemon. Messages wait here while the socket is full, so
// that a slow daemon neither loses one nor blocks the rank.
#pragma once

#include <deque>
#include <mutex>

#include "proto/base/fd.h"
#include "proto/wire/attach.h"

namespace qr::client {

// Thread-safe.
class Outbox {
 public:
  explicit Outbox(const Fd& socket) : socket_(socket) {}

  // Also sends `fd`, if it is open.
  void post(const Request& request, Fd fd = {});
  // Sends as many as the socket takes. Returns whether the queue is now empty.
  bool flush();

 private:
  const Fd& socket_;
  std::mutex mutex_;
  std::deque<std::pair<Request, Fd>> waiting_;
};

// After a failed send: whether the daemon has closed the connection. The next read says why.
bool daemon_has_hung_up();

}  // namespace qr::client
