// Dispatch and combine on the CPU. The rank does the work itself under either executor.
#pragma once

#include "kernels/api/experts.h"
#include "proto/shared/control_block.h"

namespace qr::cpu {

// The control block must outlive it.
std::unique_ptr<ExpertExecutor> make_expert_executor(ControlBlock& control,
                                                     const ExpertShape& shape,
                                                     std::vector<Mapping> inboxes);

}  // namespace qr::cpu
