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

class Acceptor {
 public:
  using Handler = std::function<void(Fd connection, ucred peer)>;

  static Result<std::unique_ptr<Acceptor>> listen(const std::filesystem::path& path, int type,
                                                  Handler handler);

  Acceptor(std::filesystem::path path, Fd listener, Fd stop, Handler handler);
  Acceptor(const Acceptor&) = delete;
  Acceptor& operator=(const Acceptor&) = delete;
  // Removes the socket's file.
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
