// A rank's messages to the daemon, in order. Those for which the socket has no room wait here, so
// that a slow daemon neither loses one nor holds up the rank.
#pragma once

#include <deque>
#include <mutex>

#include "proto/base/fd.h"
#include "proto/wire/attach.h"

namespace qr::client {

// Any thread may use it.
class Outbox {
 public:
  explicit Outbox(const Fd& socket) : socket_(socket) {}

  void post(const Request& request);
  // Sends what fits. Returns whether that was all.
  bool flush();

 private:
  const Fd& socket_;
  std::mutex mutex_;
  std::deque<Request> waiting_;
};

// After a failed send: whether the daemon has closed the connection. The next read says why.
bool daemon_has_hung_up();

}  // namespace qr::client
