// Builds the views that the collectives' kernels take.
#pragma once

#include <chrono>

#include "kernels/gpu/protocol/call_view.h"
#include "kernels/select/task.h"

namespace qr::gpu {

// Leaves the fields that depend on the executor unset: the ranks, private memory and deadline.
GroupView view_of_group(const Plan& plan, std::span<const Mapping> staging);

void set_deadline(GroupView& view, std::chrono::milliseconds timeout);
// After which a waiting block is parked, in clock ticks.
uint64_t patience_ticks(const GroupView& view, const Plan& plan, uint64_t message_bytes);

// Leaves the handshake and the buffers unset, since they depend on the executor.
CallView view_of_call(const Task& task, const Route& route, uint32_t world);

}  // namespace qr::gpu
