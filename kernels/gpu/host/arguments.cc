#include "kernels/gpu/host/arguments.h"

#include <algorithm>

#include "kernels/codec/codec.h"

namespace qr::gpu {

GroupView view_of_group(const Plan& plan, std::span<const Mapping> staging) {
  GroupView view{};
  view.world = plan.world;
  view.link = plan.link;
  view.layout = staging_layout(plan);
  std::ranges::transform(staging, view.staging, [](const Mapping& part) { return part.get(); });
  return view;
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
