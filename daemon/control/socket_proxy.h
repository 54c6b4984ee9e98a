// Carries a connection's bytes to and from gRPC, and drops any descriptors that come with them.
//
// gRPC's threads serve all users, so they must never be the ones to close what a client has sent.
#pragma once

#include <mutex>
#include <thread>

#include "daemon/service/quotas.h"
#include "proto/base/fd.h"

namespace qr::daemon {

class SocketProxy {
 public:
  // Both are non-blocking stream sockets. When either ends, it gives up all three. If it throws, it
  // has not taken `client`.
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
  mutable std::mutex mutex_;  // for the taking of client_ and the closing of inner_
  Fd inner_;
  std::jthread thread_;
};

}  // namespace qr::daemon
