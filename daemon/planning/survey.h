// What the daemon's own driver says of a group's GPUs, or hwloc of its ranks' cores.
#pragma once

#include <functional>
#include <span>

#include "kernels/api/interface.h"
#include "proto/wire/attach.h"

namespace qr::daemon {

struct Survey {
  std::string hidden;  // why the daemon cannot use one of them; empty if it can use all
  bool has_peer_access = true;
  bool orders_peer_writes = true;
  Path farthest = Path::kSelf;  // the worst path between two of them, which limits speed
  std::string why_unknown{};    // if a path is unknown
  uint8_t sockets = 0;          // as Plan::sockets

  // `path_between` takes two indices into `seen`.
  static Survey of(std::span<const Join> joins, const Result<std::vector<GpuDescription>>& seen,
                   const std::function<Result<Path>(int, int)>& path_between);
};

}  // namespace qr::daemon
