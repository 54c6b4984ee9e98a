#include "daemon/acceptor.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <sys/eventfd.h>

#include "daemon/identity.h"
#include "daemon/impatience.h"
#include "proto/error.h"
#include "proto/names.h"
#include "proto/socket.h"

namespace qr::daemon {

Result<std::unique_ptr<Acceptor>> Acceptor::listen(Address address, int type, Handler handler) {
  Fd stop(eventfd(0, EFD_CLOEXEC));
  if (!stop) return os_error(Status::kOutOfMemory, "cannot make an eventfd");
  const std::filesystem::path own = address.inherited ? "" : address.path;
  Fd listener = address.inherited ? std::move(address.inherited) : QR_TRY(listen_on(own, type));
  return std::make_unique<Acceptor>(own, std::move(listener), std::move(stop), std::move(handler));
}

Acceptor::Acceptor(std::filesystem::path path, Fd listener, Fd stop, Handler handler)
    : path_(std::move(path)),
      listener_(std::move(listener)),
      stop_(std::move(stop)),
      handler_(std::move(handler)),
      thread_([this] { run(); }) {}

Acceptor::~Acceptor() {
  unlink(path_.c_str());
  eventfd_write(stop_.get(), 1);
  thread_.join();
}

void Acceptor::run() {
  while (wait_readable(std::array{stop_.get(), listener_.get()}, kForever) == 1) {
    Fd connection(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (!connection) {
      if (errno != EMFILE && errno != ENFILE) continue;
      spdlog::error("event=out_of_descriptors");
      wait_readable(std::array{stop_.get()}, std::chrono::seconds(1));
      continue;
    }
    // A handler that drops the connection is then not the last to close it.
    Fd kept(fcntl(connection.get(), F_DUPFD_CLOEXEC, 0));
    try {
      if (const auto peer = credentials_of(connection)) handler_(Fd(connection.release()), *peer);
    } catch (const std::exception& failure) {
      spdlog::error("event=dropped_connection cause={}", in_quotes(failure.what()));
    }
    const Impatience impatience;
    connection.reset();
    kept.reset();
  }
}

}  // namespace qr::daemon
