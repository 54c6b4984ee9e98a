// Builds the views that the collectives' kernels take.
#pragma once

#include "kernels/gpu/protocol/call_view.h"
#include "kernels/select/task.h"

namespace qr::gpu {

// All but what belongs to the executor: its ranks, private memory and deadline.
GroupView view_of_group(const Plan& plan, std::span<const Mapping> staging);

// All but the handshake and the buffers, which depend on the executor.
CallView view_of_call(const Task& task, const Route& route, uint32_t world);

}  // namespace qr::gpu
