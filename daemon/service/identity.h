// Who is at the other end of a socket, and what that lets them do.
#pragma once

#include <sys/socket.h>
#include <unistd.h>

#include <optional>

#include "proto/base/fd.h"

namespace qr::daemon {

struct Caller {
  uid_t uid;

  bool is_administrator() const { return uid == 0 || uid == geteuid(); }
  bool may_act_for(uid_t owner) const { return uid == owner || is_administrator(); }
};

// The peer's credentials, as the kernel recorded them at connect().
inline std::optional<ucred> credentials_of(const Fd& socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return std::nullopt;
  return peer;
}

}  // namespace qr::daemon
