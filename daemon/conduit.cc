#include "daemon/conduit.h"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>

#include "daemon/impatience.h"
#include "proto/limits.h"

namespace qr::daemon {

Conduit::Conduit(Fd client, Fd inner, Charge charge)
    : client_(std::move(client)),
      charge_(std::move(charge)),
      inner_(std::move(inner)),
      thread_([this] { run(); }) {}

Conduit::~Conduit() {
  const std::scoped_lock lock(mutex_);
  if (inner_) shutdown(inner_.get(), SHUT_RDWR);
}

bool Conduit::has_ended() const {
  const std::scoped_lock lock(mutex_);
  return !inner_;
}

void Conduit::run() {
  for (bool is_open = true; is_open;) {
    std::array<pollfd, 2> ends{{{client_.get(), POLLIN, 0}, {inner_.get(), POLLIN, 0}}};
    poll(ends.data(), ends.size(), -1);
    is_open = (ends[1].revents == 0 || carry(inner_, client_)) &&
              (ends[0].revents == 0 || carry(client_, inner_));
  }
  {
    const Impatience impatience;
    client_.reset();
  }
  charge_.reset();
  const std::scoped_lock lock(mutex_);
  inner_.reset();
}

// False once either side has ended.
bool Conduit::carry(const Fd& from, const Fd& to) const {
  std::array<std::byte, 16 * kKiB> bytes{};
  ssize_t size = 0;
  {
    const Impatience impatience;
    size = recv(from.get(), bytes.data(), bytes.size(), 0);
    if (size <= 0) return size < 0 && errno == EAGAIN;
  }
  for (ssize_t done = 0; done < size;) {
    std::array<pollfd, 2> ends{{{to.get(), POLLOUT, 0}, {from.get(), POLLRDHUP, 0}}};
    if (poll(ends.data(), ends.size(), -1) < 0) continue;
    if (ends[0].revents == 0) return false;
    const ssize_t sent = send(to.get(), bytes.data() + done, size - done, MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN) return false;
    if (sent > 0) done += sent;
  }
  return true;
}

}  // namespace qr::daemon
