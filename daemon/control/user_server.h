// One user's gRPC server, with its own share of threads and buffers.
#pragma once

#include <grpcpp/grpcpp.h>
#include <grpcpp/impl/service_type.h>

#include <list>
#include <memory>

#include "daemon/control/socket_proxy.h"

namespace qr::daemon {

class UserServer {
 public:
  // The first server of a process also starts the gRPC threads that all servers share.
  static Result<std::unique_ptr<UserServer>> start(std::unique_ptr<grpc::Service> service,
                                                   bool is_first);

  explicit UserServer(std::unique_ptr<grpc::Service> service);
  UserServer(const UserServer&) = delete;
  UserServer& operator=(const UserServer&) = delete;
  ~UserServer();

  // Takes ownership of `connection` only on success.
  Result<> adopt(Fd& connection, Charge charge);
  // Also joins the threads of connections that have ended.
  bool is_idle();

 private:
  const std::unique_ptr<grpc::Service> service_;
  std::unique_ptr<grpc::Server> server_;
  std::list<SocketProxy> connections_;
};

}  // namespace qr::daemon
