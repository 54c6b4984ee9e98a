// Carries a connection's bytes to and from gRPC, and drops any descriptors that come with them.
//
// Closing a descriptor that a client has sent can block. gRPC's threads serve all users, so they
// must never be the ones to do it.
#pragma once

#include <mutex>
#include <thread>

#include "daemon/service/quotas.h"
#include "proto/base/fd.h"

namespace qr::daemon {

class SocketProxy {
 public:
  // `client` and `inner` are non-blocking stream sockets. When either closes, the proxy releases
  // both and `charge`. If the constructor throws, the caller still owns `client`.
  SocketProxy(Fd& client, Fd inner, Charge charge);
  SocketProxy(const SocketProxy&) = delete;
  SocketProxy& operator=(const SocketProxy&) = delete;
  ~SocketProxy();

  bool has_ended() const;

 private:
  void run();
  bool carry(const Fd& from, const Fd& to) const;

  Fd client_;
  Charge charge_;
  mutable std::mutex mutex_;  // guards taking over client_ and closing inner_
  Fd inner_;
  std::jthread thread_;
};

}  // namespace qr::daemon
