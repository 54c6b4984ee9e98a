#pragma once

#include "kernels/gpu/host/gpu.h"

namespace qr::gpu {

// A rank's side of a group, on either executor.
Result<std::unique_ptr<RankExecutor>> make_rank_executor(std::shared_ptr<Gpu> gpu, GroupView group);

}  // namespace qr::gpu
