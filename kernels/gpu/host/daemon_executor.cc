#include "kernels/gpu/host/daemon_executor.h"

#include <algorithm>

#include "kernels/gpu/host/arguments.h"

namespace qr::gpu {
namespace {

// One GPU of the group, and the ranks on it.
struct GpuRanks {
  std::shared_ptr<Gpu> gpu;
  OwnedEvent step_done;
  Mapping scales;      // a table for each rank
  uint64_t ranks = 0;  // 4 bits for each rank, as in GroupView
  uint32_t rank_count = 0;
};

// Runs the inline executor's kernels one step per launch, with events in place of flags. So no
// kernel waits, and none reads anything from memory that ranks can write except the values to sum.
class GpuDaemonExecutor final : public DaemonExecutor {
 public:
  GpuDaemonExecutor(const Plan& plan, std::vector<GpuRanks> gpus, std::vector<Mapping> staging,
                    std::vector<Mapping> local_copies)
      : gpus_(std::move(gpus)),
        staging_(std::move(staging)),
        local_copies_(std::move(local_copies)),
        view_(view_of_group(plan, staging_)) {
    std::ranges::transform(local_copies_, view_.local_copies,
                           [](const Mapping& part) { return part.get(); });
  }

  Result<> run(const GroupTask& task) override {
    Result<> outcome = launch_steps(task);
    // Synchronize even after an error, since the memory may be freed once we return.
    for (const GpuRanks& each : gpus_) {
      const auto scope = each.gpu->make_current();
      if (auto finished = each.gpu->synchronize(); outcome && !finished) outcome = finished;
    }
    return outcome;
  }

 private:
  Result<> launch_steps(const GroupTask& task) {
    const uint32_t world = view_.world;
    KernelArgs args{view_, view_of_call(plain_task(task.call, world), task.route, world)};
    for (uint32_t rank = 0; rank < world; ++rank)
      args.call.buffers[rank] = {const_cast<std::byte*>(task.in[rank]), task.out[rank]};
    std::ranges::copy(task.carries, args.call.carries);
    args.call.row_length = task.row_length;
    QR_TRY(each_step(task.row_length != 0 ? 2 : 0, args, [&](const GpuRanks& each) {
      return each.gpu->launch_column_scales(args, each.rank_count, each.gpu->stream());
    }));
    return each_step(task.route.steps(), args, [&](const GpuRanks& each) {
      // These blocks never wait, so they need not be co-resident.
      return each.gpu->launch(task.kernel, args, each.rank_count, kMaxBlocks, each.gpu->stream());
    });
  }

  template <class Launch>
  Result<> each_step(uint32_t steps, KernelArgs& args, Launch launch) const {
    for (uint32_t step = 0; step < steps; ++step) {
      if (step > 0 && gpus_.size() > 1) QR_TRY(join_gpus());
      args.call.only_step = step;
      for (const GpuRanks& each : gpus_) {
        const auto scope = each.gpu->make_current();
        args.group.ranks = each.ranks;
        args.call.scales = reinterpret_cast<uint16_t*>(each.scales.get());
        QR_TRY(launch(each));
      }
    }
    return Ok{};
  }

  // Makes every GPU's next kernel wait for the latest kernel of every other GPU.
  Result<> join_gpus() const {
    for (const GpuRanks& each : gpus_) {
      const auto scope = each.gpu->make_current();
      QR_TRY(check(QR_GPU(EventRecord)(each.step_done.get(), each.gpu->stream()), "end a step"));
    }
    for (const GpuRanks& each : gpus_) {
      const auto scope = each.gpu->make_current();
      for (const GpuRanks& other : gpus_) {
        if (&other == &each) continue;
        QR_TRY(check(QR_GPU(StreamWaitEvent)(each.gpu->stream(), other.step_done.get(), 0),
                     "order two steps"));
      }
    }
    return Ok{};
  }

  const std::vector<GpuRanks> gpus_;
  const std::vector<Mapping> staging_;
  const std::vector<Mapping> local_copies_;
  GroupView view_;
};

Result<GpuRanks> open_gpu(const Uuid& device) {
  const int ordinal = QR_TRY(find_gpu(device));
  GpuRanks each;
  each.gpu = QR_TRY(Gpu::open_and_start(ordinal));
  const auto scope = each.gpu->make_current();
  each.step_done = QR_TRY(each.gpu->make_event());
  each.scales =
      QR_TRY(each.gpu->allocate_private(sizeof(uint16_t) * kScaleTableColumns * kMaxGpuRanks));
  return each;
}

}  // namespace

Result<std::unique_ptr<DaemonExecutor>> make_daemon_executor(const Plan& plan,
                                                             std::span<const Uuid> devices,
                                                             std::vector<Mapping> staging) {
  std::vector<GpuRanks> gpus;
  std::vector<Mapping> local_copies;
  for (size_t rank = 0; rank < devices.size(); ++rank) {
    auto each = std::ranges::find(gpus, devices[rank],
                                  [](const GpuRanks& known) { return known.gpu->info().uuid; });
    if (each == gpus.end()) {
      GpuRanks opened = QR_TRY(open_gpu(devices[rank]));
      each = gpus.insert(gpus.end(), std::move(opened));
    }
    each->ranks |= rank << 4 * each->rank_count++;
    if (plan.link.staging_is_remote) {
      // Portable pinned memory has one address on all of the process's GPUs.
      const auto scope = each->gpu->make_current();
      staging[rank] = QR_TRY(each->gpu->pin(staging[rank], staging_bytes(plan)));
      local_copies.push_back(QR_TRY(each->gpu->allocate_private(local_copy_bytes(plan))));
    }
  }
  return {std::make_unique<GpuDaemonExecutor>(plan, std::move(gpus), std::move(staging),
                                              std::move(local_copies))};
}

}  // namespace qr::gpu
