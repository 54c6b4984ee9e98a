#include "daemon/control/socket_proxy.h"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>

#include "daemon/service/headroom.h"
#include "daemon/service/syscall_interrupter.h"
#include "proto/base/limits.h"

namespace qr::daemon {
namespace {

bool await(std::array<pollfd, 2>& ends) {
  return TEMP_FAILURE_RETRY(poll(ends.data(), ends.size(), -1)) > 0;
}

}  // namespace

SocketProxy::SocketProxy(Fd& client, Fd inner, Charge charge)
    : charge_(std::move(charge)), inner_(std::move(inner)) {
  const std::scoped_lock lock(mutex_);
  thread_ = std::jthread([this] { run(); });
  client_ = std::move(client);
}

SocketProxy::~SocketProxy() {
  const std::scoped_lock lock(mutex_);
  // shutdown() cannot fail on one end of a socket pair.
  if (inner_) (void)shutdown(inner_.get(), SHUT_RDWR);
}

bool SocketProxy::has_ended() const {
  const std::scoped_lock lock(mutex_);
  return !inner_;
}

void SocketProxy::run() {
  {
    const std::scoped_lock started(mutex_);
  }
  for (bool is_open = true; is_open;) {
    std::array<pollfd, 2> ends{{{client_.get(), POLLIN, 0}, {inner_.get(), POLLIN, 0}}};
    // Drop the connection if memory is short, since gRPC aborts when it cannot allocate. The client
    // is told of the limit when it reconnects.
    is_open = await(ends) && (ends[1].revents == 0 || carry(inner_, client_)) &&
              (ends[0].revents == 0 || (has_memory(Reserve::kAfterCall) && carry(client_, inner_)));
  }
  {
    const Interruptible interruptible;
    client_.reset();
  }
  charge_.reset();
  const std::scoped_lock lock(mutex_);
  inner_.reset();
}

// False once either side has ended.
bool SocketProxy::carry(const Fd& from, const Fd& to) const {
  std::array<std::byte, 16 * kKiB> bytes{};
  ssize_t size = 0;
  {
    const Interruptible interruptible;
    size = recv(from.get(), bytes.data(), bytes.size(), 0);
    if (size <= 0) return size < 0 && errno == EAGAIN;
  }
  for (ssize_t done = 0; done < size;) {
    std::array<pollfd, 2> ends{{{to.get(), POLLOUT, 0}, {from.get(), POLLRDHUP, 0}}};
    if (!await(ends) || ends[0].revents == 0) return false;
    const ssize_t sent = send(to.get(), bytes.data() + done, size - done, MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN) return false;
    if (sent > 0) done += sent;
  }
  return true;
}

}  // namespace qr::daemon
