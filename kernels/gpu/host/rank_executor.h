#pragma once

#include "kernels/api/rank.h"
#include "kernels/gpu/host/gpu.h"

namespace qr::gpu {

// A rank's side of a GPU group, under the inline or the daemon executor.
Result<std::unique_ptr<StreamExecutor>> make_rank_executor(std::shared_ptr<Gpu> gpu,
                                                           JoinedGroup group);

}  // namespace qr::gpu
