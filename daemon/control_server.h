// Serves gRPC on the control socket.
//
// gRPC hides a Unix socket's peer, and names a connection that it is handed by its descriptor's
// number, which is reused. So each uid gets a gRPC server of its own, which knows whom it serves.
#pragma once

#include <map>
#include <memory>

#include "daemon/acceptor.h"
#include "daemon/registry.h"

namespace qr::daemon {

class ControlServer {
 public:
  ControlServer(Registry& registry, Services& services);
  ControlServer(const ControlServer&) = delete;
  ControlServer& operator=(const ControlServer&) = delete;
  ~ControlServer();

  Result<> listen(Address address);

 private:
  class UserServer;
  using Servers = std::map<uid_t, std::unique_ptr<UserServer>>;

  void adopt(Fd connection, uid_t uid);

  Registry& registry_;
  Services& services_;
  const Clock::time_point started_ = Clock::now();
  // Only the acceptor's thread uses these. The second has the connections past their quota.
  Servers serving_;
  Servers refusing_;
  std::unique_ptr<Acceptor> acceptor_;
};

}  // namespace qr::daemon
