#include "daemon/block_budget.h"

#include <algorithm>

namespace qr::daemon {

uint32_t BlockBudget::grant(const std::shared_ptr<Board>& group, const Needs& needs,
                            uint32_t wanted) {
  const std::scoped_lock lock(mutex_);
  // The page tells at once what the group's sockets tell a little later.
  std::erase_if(grants_, [&](const Grant& grant) {
    const std::shared_ptr<Board> holder = grant.group.lock();
    return !holder || holder == group || holder->failed() || holder->left() != 0;
  });

  uint32_t blocks = wanted;
  for (const auto& [gpu, need] : needs) {
    uint32_t free = need.capacity;
    for (const Grant& grant : grants_) {
      if (grant.gpu == gpu) free -= std::min(free, grant.blocks);
    }
    // A group takes at most half of what is free, which leaves room for the groups to come.
    const uint32_t half = std::max(free / 2 / need.ranks, free >= need.ranks ? 1U : 0U);
    blocks = std::min(blocks, half);
  }
  for (const auto& [gpu, need] : needs) grants_.push_back({group, gpu, blocks * need.ranks});
  return blocks;
}

}  // namespace qr::daemon
