// Queues a rank's sends and receives on its GPU.
#pragma once

#include "kernels/gpu/host/gpu.h"

namespace qr::gpu {

// The GPU and the group must outlive it.
std::unique_ptr<GpuMessenger> make_messenger(const Gpu& gpu, const JoinedGroup& group,
                                             const GroupView& view);

}  // namespace qr::gpu
