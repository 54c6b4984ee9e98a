#include "client/core/outbox.h"

#include <cerrno>

#include "proto/base/socket.h"

namespace qr::client {

bool daemon_has_hung_up() { return errno == EPIPE || errno == ECONNRESET; }

void Outbox::post(const Request& request, Fd fd) {
  {
    const std::scoped_lock lock(mutex_);
    waiting_.emplace_back(request, std::move(fd));
  }
  flush();
}

bool Outbox::flush() {
  const std::scoped_lock lock(mutex_);
  for (; !waiting_.empty(); waiting_.pop_front()) {
    const auto& [request, fd] = waiting_.front();
    const int number = fd.get();
    if (!send_message(socket_, request, {&number, fd ? 1U : 0U}) && !daemon_has_hung_up()) break;
  }
  return waiting_.empty();
}

}  // namespace qr::client
