#include "kernels/gpu/host/daemon_executor.h"

#include <algorithm>

namespace qr::gpu {
namespace {

// One GPU of the group, and the ranks on it.
struct GpuRanks {
  std::shared_ptr<Gpu> gpu;
  OwnedEvent step_done;
  uint64_t ranks = 0;  // as in KernelArgs
  uint32_t rank_count = 0;
};

// It runs the inline executor's kernels one step at a time, with events in place of flags. So no
// kernel waits, and none reads anything from shared memory but the values that it sums.
class GpuDaemonExecutor final : public DaemonExecutor {
 public:
  GpuDaemonExecutor(const Plan& plan, std::vector<GpuRanks> gpus, std::vector<Mapping> staging,
                    std::vector<Mapping> near)
      : gpus_(std::move(gpus)),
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
    for (const GpuRanks& each : gpus_) {
      const auto scope = each.gpu->make_current();
      if (auto finished = each.gpu->synchronize(); outcome && !finished) outcome = finished;
    }
    return outcome;
  }

 private:
  Result<> launch_steps(const GroupTask& task) {
    const void* const kernel = kernel_for(args_, task.call.codec, Fusion::kNone);
    const uint32_t steps = task.route.protocol == Protocol::kZeroCopy ? 1 : task.route.steps();
    for (args_.only_step = 0; args_.only_step < steps; ++args_.only_step) {
      if (args_.only_step > 0 && gpus_.size() > 1) QR_TRY(join_gpus());
      for (const GpuRanks& each : gpus_) {
        const auto scope = each.gpu->make_current();
        args_.ranks = each.ranks;
        QR_TRY(
            each.gpu->launch(kernel, task.call.codec, args_, each.rank_count, each.gpu->stream()));
      }
    }
    return Ok{};
  }

  // Makes every GPU's next kernel wait for every GPU's last.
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
  const std::vector<Mapping> near_;
  KernelArgs args_;
};

Result<GpuRanks> open_gpu(const Uuid& device) {
  const int ordinal = QR_TRY(find_gpu(device));
  GpuRanks each;
  each.gpu = QR_TRY(Gpu::open_and_start(ordinal));
  const auto scope = each.gpu->make_current();
  each.step_done = QR_TRY(each.gpu->make_event());
  return each;
}

}  // namespace

Result<std::unique_ptr<DaemonExecutor>> make_daemon_executor(const Plan& plan,
                                                             std::span<const Uuid> devices,
                                                             std::vector<Mapping> staging) {
  std::vector<GpuRanks> gpus;
  std::vector<Mapping> near;
  for (size_t rank = 0; rank < devices.size(); ++rank) {
    auto each = std::ranges::find(gpus, devices[rank],
                                  [](const GpuRanks& known) { return known.gpu->info().uuid; });
    if (each == gpus.end()) {
      GpuRanks opened = QR_TRY(open_gpu(devices[rank]));
      each = gpus.insert(gpus.end(), std::move(opened));
    }
    each->ranks |= rank << 4 * each->rank_count++;
    if (plan.link == LinkKind::kHost) {
      // Portable pinned memory has one address on all of the process's GPUs.
      const auto scope = each->gpu->make_current();
      staging[rank] = QR_TRY(each->gpu->pin(staging[rank], staging_layout(plan).size_bytes));
      near.push_back(QR_TRY(each->gpu->allocate_private(staging_layout(plan).near_bytes)));
    }
  }
  return {std::make_unique<GpuDaemonExecutor>(plan, std::move(gpus), std::move(staging),
                                              std::move(near))};
}

}  // namespace qr::gpu
