// Queues a rank's dispatches and combines on its GPU.
#pragma once

#include "kernels/gpu/host/gpu.h"

namespace qr::gpu {

// The GPU and the group must outlive it.
Result<std::unique_ptr<ExpertExecutor>> make_expert_executor(const Gpu& gpu,
                                                             const JoinedGroup& group,
                                                             const GroupView& view,
                                                             const ExpertShape& shape,
                                                             std::vector<Mapping> inboxes);

}  // namespace qr::gpu
