#include "kernels/gpu/host/runner.h"

#include <algorithm>

namespace qr::gpu {
namespace {

// One GPU of the group, and the ranks on it.
struct Lane {
  std::shared_ptr<Gpu> gpu;
  OwnedEvent step_done;
  uint64_t ranks = 0;  // as in KernelArgs
  uint32_t rank_count = 0;
};

// It runs the inline executor's kernels one step at a time, with events in place of flags. So no
// kernel waits, and none reads anything from shared memory but the values that it sums.
class GpuRunner final : public Runner {
 public:
  GpuRunner(const Plan& plan, std::vector<Lane> lanes, std::vector<Mapping> staging,
            std::vector<Mapping> near)
      : lanes_(std::move(lanes)),
        staging_(std::move(staging)),
        near_(std::move(near)),
        args_(group_arguments(plan, staging_)) {
    std::ranges::transform(near_, args_.near, [](const Mapping& part) { return part.get(); });
  }

  Result<> run(const GroupTask& task) override {
    set_call(args_, task.call, task.route);
    std::ranges::transform(task.in, args_.in,
                           [](const std::byte* in) { return const_cast<std::byte*>(in); });
    std::ranges::copy(task.out, args_.out);
    Result<> outcome = launch_steps(task);
    // Even after an error, since the memory may be freed once we return.
    for (const Lane& lane : lanes_) {
      const auto scope = lane.gpu->make_current();
      if (auto finished = lane.gpu->synchronize(); outcome && !finished) outcome = finished;
    }
    return outcome;
  }

 private:
  Result<> launch_steps(const GroupTask& task) {
    const void* const kernel = kernel_for(args_, task.call.codec, Fusion::kNone);
    const uint32_t steps = task.route.form == Form::kDirect ? 1 : task.route.steps();
    for (args_.only_step = 0; args_.only_step < steps; ++args_.only_step) {
      if (args_.only_step > 0 && lanes_.size() > 1) QR_TRY(join_lanes());
      for (const Lane& lane : lanes_) {
        const auto scope = lane.gpu->make_current();
        args_.ranks = lane.ranks;
        QR_TRY(
            lane.gpu->launch(kernel, task.call.codec, args_, lane.rank_count, lane.gpu->stream()));
      }
    }
    return Ok{};
  }

  // Makes every GPU's next kernel wait for every GPU's last.
  Result<> join_lanes() const {
    for (const Lane& lane : lanes_) {
      const auto scope = lane.gpu->make_current();
      QR_TRY(check(QR_GPU(EventRecord)(lane.step_done.get(), lane.gpu->stream()), "end a step"));
    }
    for (const Lane& lane : lanes_) {
      const auto scope = lane.gpu->make_current();
      for (const Lane& other : lanes_) {
        if (&other == &lane) continue;
        QR_TRY(check(QR_GPU(StreamWaitEvent)(lane.gpu->stream(), other.step_done.get(), 0),
                     "order two steps"));
      }
    }
    return Ok{};
  }

  const std::vector<Lane> lanes_;
  const std::vector<Mapping> staging_;
  const std::vector<Mapping> near_;
  KernelArgs args_;
};

Result<Lane> open_lane(const Uuid& device) {
  const int ordinal = QR_TRY(find_gpu(device));
  Lane lane;
  lane.gpu = QR_TRY(Gpu::open_and_start(ordinal));
  const auto scope = lane.gpu->make_current();
  lane.step_done = QR_TRY(lane.gpu->make_event());
  return lane;
}

}  // namespace

Result<std::unique_ptr<Runner>> make_runner(const Plan& plan, std::span<const Uuid> devices,
                                            std::vector<Mapping> staging) {
  std::vector<Lane> lanes;
  std::vector<Mapping> near;
  for (size_t rank = 0; rank < devices.size(); ++rank) {
    auto lane = std::ranges::find(lanes, devices[rank],
                                  [](const Lane& known) { return known.gpu->info().uuid; });
    if (lane == lanes.end()) {
      Lane opened = QR_TRY(open_lane(devices[rank]));
      lane = lanes.insert(lanes.end(), std::move(opened));
    }
    lane->ranks |= rank << 4 * lane->rank_count++;
    if (plan.link == Link::kHost) {
      // Portable pinned memory has one address on all of the process's GPUs.
      const auto scope = lane->gpu->make_current();
      staging[rank] = QR_TRY(lane->gpu->pin(staging[rank], staging_layout(plan).size_bytes));
      near.push_back(QR_TRY(lane->gpu->allocate_private(staging_layout(plan).near_bytes)));
    }
  }
  return {std::make_unique<GpuRunner>(plan, std::move(lanes), std::move(staging), std::move(near))};
}

}  // namespace qr::gpu
