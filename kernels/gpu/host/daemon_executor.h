#pragma once

#include "kernels/gpu/host/gpu.h"

namespace qr::gpu {

// The daemon executor for GPUs. On the host link, `staging` is host memory, which this pins.
Result<std::unique_ptr<DaemonExecutor>> make_daemon_executor(const Plan& plan,
                                                             std::span<const Uuid> devices,
                                                             std::vector<Mapping> staging);

}  // namespace qr::gpu
