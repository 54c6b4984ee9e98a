// Serves the attach socket, with one sleeping thread for each rank.
#pragma once

#include <condition_variable>

#include "daemon/acceptor.h"
#include "daemon/registry.h"

namespace qr::daemon {

class AttachServer {
 public:
  explicit AttachServer(Registry& registry) : registry_(registry) {}
  AttachServer(const AttachServer&) = delete;
  AttachServer& operator=(const AttachServer&) = delete;
  // Closes every connection without reporting its rank as lost.
  ~AttachServer();

  Result<> listen(const std::filesystem::path& path);

 private:
  void start_thread(Fd connection, ucred peer);
  void serve(Fd connection, ucred peer);
  Result<std::shared_ptr<Group>> admit(uid_t uid, const std::shared_ptr<Member>& member);
  // False if the daemon is stopping.
  bool relay(const Member& member, Group& group);

  Registry& registry_;
  Fd stop_;
  std::mutex mutex_;
  std::condition_variable idle_;
  size_t threads_ = 0;
  std::unique_ptr<Acceptor> acceptor_;
};

}  // namespace qr::daemon
