// Serves gRPC on the control socket.
//
// gRPC does not expose a Unix socket's peer credentials, and identifies an adopted connection only
// by its descriptor number, which gets reused. So each uid has its own gRPC server.
#pragma once

#include <map>
#include <memory>

#include "daemon/group/registry.h"
#include "daemon/service/acceptor.h"

namespace qr::daemon {

class UserServer;

class ControlServer {
 public:
  ControlServer(Registry& registry, Services& services);
  ControlServer(const ControlServer&) = delete;
  ControlServer& operator=(const ControlServer&) = delete;
  ~ControlServer();

  Result<> listen(Address address);

 private:
  Result<> admit(Fd& connection, uid_t uid);

  Registry& registry_;
  Services& services_;
  const Clock::time_point started_ = Clock::now();
  std::map<uid_t, std::unique_ptr<UserServer>> servers_;  // only the acceptor's thread uses them
  std::unique_ptr<Acceptor> acceptor_;
};

}  // namespace qr::daemon
