// Divides each GPU's multiprocessors among the groups of libraries before protocol version 3. Their
// kernels cannot park, so all that may run at once must be resident on the GPU together.
//
// The budget counts a multiprocessor for each launched block. Two blocks may fit on one, but that
// cannot be relied on: other kernels that come and go leave its registers in fragments.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "proto/shared/control_block.h"

namespace qr::daemon {

class BlockBudget {
 public:
  struct Need {
    uint32_t ranks = 0;     // of the group, on this GPU
    uint32_t capacity = 0;  // the GPU's multiprocessors
  };
  using Needs = std::map<Uuid, Need>;

  // Grants a group up to `wanted` multiprocessors per rank, possibly 0, replacing its earlier
  // grant. The grant lasts until the group fails or a rank leaves it.
  uint32_t grant(const std::shared_ptr<ControlBlock>& group, const Needs& needs, uint32_t wanted);

 private:
  struct Grant {
    std::weak_ptr<ControlBlock> group;
    Uuid gpu;
    uint32_t multiprocessors;
  };

  std::mutex mutex_;
  std::vector<Grant> grants_;
};

}  // namespace qr::daemon
