// A listening Unix socket, and the thread that admits or refuses its connections.
#pragma once

#include <sys/socket.h>

#include <chrono>
#include <functional>
#include <list>
#include <memory>
#include <thread>

#include "daemon/service/runtime_folder.h"
#include "daemon/service/spare_descriptor.h"
#include "daemon/service/stop_signal.h"

namespace qr::daemon {

struct Address {
  const RuntimeFolder& folder;
  const char* name;
  Fd inherited;  // if set, systemd's listening socket; its file is not ours to remove
};

// Tells a client why it is refused, and never blocks. It is called at once, and again whenever the
// client has sent more, until it returns true.
using Refusal = std::function<bool(const Fd& connection)>;

struct Protocol {
  int socket_type;
  // Takes ownership of `connection` only on success.
  std::function<Result<>(Fd& connection, ucred peer)> admit;
  Refusal (*refuse)(const Error& reason);
};

class Acceptor {
 public:
  static Result<std::unique_ptr<Acceptor>> listen(Address address, Protocol protocol);

  Acceptor(const Address& address, Protocol protocol);
  Acceptor(const Acceptor&) = delete;
  Acceptor& operator=(const Acceptor&) = delete;
  // Removes the socket's file, unless the socket was inherited.
  ~Acceptor();

 private:
  using Clock = std::chrono::steady_clock;

  struct Refused {
    Fd connection;
    uid_t uid;
    Clock::time_point since;
    Refusal refusal;
  };

  void run();
  // False if the daemon is stopping.
  bool serve_next();
  // False if the connection has to wait in the listener's queue.
  bool accept_next();
  void admit_or_refuse(Fd& connection);
  bool make_room_to_refuse();
  void hang_up(std::list<Refused>::iterator refused);

  const RuntimeFolder& folder_;
  const char* const name_;
  const bool owns_file_;
  const Protocol protocol_;
  Fd listener_;
  StopSignal stop_;
  SpareDescriptor spare_;
  bool is_paused_ = false;
  std::list<Refused> refused_;  // the oldest first
  std::thread thread_;
};

}  // namespace qr::daemon
