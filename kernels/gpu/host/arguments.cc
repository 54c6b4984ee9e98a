#include "kernels/gpu/host/arguments.h"

#include <algorithm>

#include "kernels/codec/codec.h"
#include "runtime.h"

namespace qr::gpu {

GroupView view_of_group(const Plan& plan, std::span<const Mapping> staging) {
  GroupView view{};
  view.world = plan.world;
  view.link = plan.link;
  view.layout = staging_layout(plan);
  std::ranges::transform(staging, view.staging, [](const Mapping& part) { return part.get(); });
  return view;
}

void set_deadline(GroupView& view, std::chrono::milliseconds timeout) {
  view.timeout_ticks = std::chrono::microseconds(timeout).count() * uint64_t{view.ticks_per_us};
  // How far RankPage::awake_ms must rise before a kernel times out. It is less than the timeout,
  // since a stalled kernel takes its first reading a little late, and its last may be a period old.
  view.least_awake_ms = std::max<int64_t>(0, (timeout - awake_period(timeout) - kNap).count());
}

// The keeper does the work of all parked blocks alone, at about 8 GB/s. Blocks wait far longer than
// that would take, so parking adds little to the wait for a peer that is merely late.
uint64_t patience_ticks(const GroupView& view, const Plan& plan, uint64_t message_bytes) {
  constexpr uint64_t kBytesPerUs = 1000;
  constexpr uint64_t kTimeSlicesUs = 2'000'000;
  const uint64_t least_us = plan.ranks_take_turns != 0 ? kTimeSlicesUs : vendor::kPatienceUs;
  return (least_us + message_bytes / kBytesPerUs) * view.ticks_per_us;
}

CallView view_of_call(const Task& task, const Route& route, uint32_t world) {
  const Call& call = task.call;
  CallView view{};
  view.size_bytes = call.size_bytes();
  view.collective = call.collective;
  view.dtype = call.dtype;
  view.root = call.root;
  view.is_unequal = call.is_unequal;
  view.rule = {call.op, call.saturate, world};
  view.route = route;
  view.prologue = task.prologue;
  view.epilogue = task.epilogue;
  view.nan_pattern = nan_pattern(call.dtype);
  view.sum_unit = lossy_sum_unit(view.rule);
  view.row_length = task.row_length;
  for (uint32_t rank = 0; call.collective == Collective::kAllToAll && rank < world; ++rank) {
    const Extent equal{rank * view.size_bytes, view.size_bytes};
    view.in_extents[rank] = call.is_unequal ? task.in.extents[rank] : equal;
    view.out_extents[rank] = call.is_unequal ? task.out.extents[rank] : equal;
  }
  return view;
}

}  // namespace qr::gpu
