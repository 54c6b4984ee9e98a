// What all groups share.
#pragma once

#include <atomic>
#include <functional>

#include "daemon/group/events.h"
#include "daemon/planning/planner.h"
#include "daemon/service/quotas.h"
#include "kernels/api/daemon.h"

namespace qr::daemon {

using BackendLoader = std::function<Result<DaemonBackend*>(BackendKind)>;

// A driver need not clear memory that it gives to the process that had it before. The ranks clear
// their own; but once a second user has come, the daemon cannot leave that to them. Until then it
// spares itself a context on the GPU.
class GpuTenants {
 public:
  bool must_clear_for(uid_t uid) {
    uid_t first = kNobody;
    if (!first_.compare_exchange_strong(first, uid) && first != uid) are_several_ = true;
    return are_several_;
  }

 private:
  static constexpr uid_t kNobody = -1;
  std::atomic<uid_t> first_ = kNobody;
  std::atomic<bool> are_several_ = false;
};

struct Services {
  Planner planner;
  Events events;
  Quotas quotas;
  BackendLoader load_backend;
  GpuTenants gpu_tenants;
  std::function<Result<>()> reload;  // the config file
};

}  // namespace qr::daemon
