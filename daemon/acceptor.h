// A listening Unix socket, and the thread that accepts its connections.
#pragma once

#include <sys/socket.h>

#include <filesystem>
#include <functional>
#include <memory>
#include <thread>

#include "proto/fd.h"
#include "proto/result.h"

namespace qr::daemon {

struct Address {
  std::filesystem::path path;
  Fd inherited;  // if not empty, it listens there already, and its file is another's
};

class Acceptor {
 public:
  using Handler = std::function<void(Fd connection, ucred peer)>;

  static Result<std::unique_ptr<Acceptor>> listen(Address address, int type, Handler handler);

  Acceptor(std::filesystem::path path, Fd listener, Fd stop, Handler handler);
  Acceptor(const Acceptor&) = delete;
  Acceptor& operator=(const Acceptor&) = delete;
  // Removes the file at `path`, if any.
  ~Acceptor();

 private:
  void run();

  const std::filesystem::path path_;
  const Fd listener_;
  const Fd stop_;
  const Handler handler_;
  std::thread thread_;
};

}  // namespace qr::daemon
