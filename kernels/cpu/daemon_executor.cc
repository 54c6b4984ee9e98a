#include "kernels/api/daemon.h"
#include "kernels/cpu/column_scales.h"
#include "kernels/cpu/pipeline.h"

namespace qr {
namespace cpu {
namespace {

// One thread runs each step for all ranks before the next step, so no rank has to wait or signal.
struct InLockstep {
  static bool wait(uint32_t) { return true; }
  static void signal() {}
};

class CpuDaemonExecutor final : public DaemonExecutor {
 public:
  CpuDaemonExecutor(const Plan& plan, std::vector<Mapping> staging)
      : space_(plan, std::move(staging)) {}

  Result<> run(const GroupTask& all) override {
    if (all.route.protocol == Protocol::kZeroCopy) {
      each_rank(all, [&](const Task& task, uint32_t rank) {
        Pipeline(space_, task, all.route, rank, 0, 0).run_zero_copy(all.in, all.out);
      });
      return Ok{};
    }
    std::span<const float> scales;
    if (all.row_length != 0) {
      each_rank(all, [&](const Task& task, uint32_t rank) { scales_.offer(task, rank); });
      scales = scales_.adopt(all.row_length);
    }
    InLockstep peers;
    for (uint32_t step = 0; step < all.route.steps(); ++step) {
      each_rank(all, [&](const Task& task, uint32_t rank) {
        Pipeline(space_, task, all.route, rank, 0, 0, scales).run_step(step, peers);
      });
    }
    return Ok{};
  }

 private:
  template <class Body>
  void each_rank(const GroupTask& all, Body body) const {
    Task task = plain_task(all.call, space_.plan.world);
    task.row_length = all.row_length;
    for (uint32_t rank = 0; rank < space_.plan.world; ++rank) {
      task.in.data = const_cast<std::byte*>(all.in[rank]);
      task.out.data = all.out[rank];
      if (!all.carries.empty()) task.carry = all.carries[rank];
      body(task, rank);
    }
  }

  const Workspace space_;
  ColumnScales scales_{space_};
};

}  // namespace
}  // namespace cpu

std::unique_ptr<DaemonExecutor> make_cpu_daemon_executor(const Plan& plan,
                                                         std::vector<Mapping> staging) {
  return std::make_unique<cpu::CpuDaemonExecutor>(plan, std::move(staging));
}

}  // namespace qr
