#include "daemon/planning/block_budget.h"

#include <algorithm>

namespace qr::daemon {

uint32_t BlockBudget::grant(const std::shared_ptr<ControlBlock>& group, const Needs& needs,
                            uint32_t wanted) {
  const std::scoped_lock lock(mutex_);
  // Drop stale grants. The group page shows a failure or a departure before the sockets do.
  std::erase_if(grants_, [&](const Grant& grant) {
    const std::shared_ptr<ControlBlock> holder = grant.group.lock();
    return !holder || holder == group || holder->failed() || holder->left() != 0;
  });

  uint32_t each = wanted;
  for (const auto& [gpu, need] : needs) {
    uint32_t free = need.capacity;
    for (const Grant& grant : grants_) {
      if (grant.gpu == gpu) free -= std::min(free, grant.multiprocessors);
    }
    // Leave room for later groups. The first group leaves little, as it is often the only one.
    const uint32_t offered = free == need.capacity ? free - free / 32 : free / 2;
    each = std::min(each, std::max(offered / need.ranks, free >= need.ranks ? 1U : 0U));
  }
  for (const auto& [gpu, need] : needs) grants_.push_back({group, gpu, each * need.ranks});
  return each;
}

}  // namespace qr::daemon
