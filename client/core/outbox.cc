#include "client/core/outbox.h"

#include <cerrno>

#include "proto/base/socket.h"

namespace qr::client {

bool daemon_has_hung_up() { return errno == EPIPE || errno == ECONNRESET; }

void Outbox::post(const Request& request) {
  {
    const std::scoped_lock lock(mutex_);
    waiting_.push_back(request);
  }
  flush();
}

bool Outbox::flush() {
  const std::scoped_lock lock(mutex_);
  while (!waiting_.empty() && (send_message(socket_, waiting_.front()) || daemon_has_hung_up())) {
    waiting_.pop_front();
  }
  return waiting_.empty();
}

}  // namespace qr::client
