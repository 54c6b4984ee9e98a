// A rank's executor with no daemon, for plans that no daemon on this machine would make.
#pragma once

#include "kernels/api/plugin.h"
#include "proto/shared/staging.h"
#include "proto/wire/attach.h"
#include "tests/fault/job.h"

namespace qr::test {

inline Plan inline_plan(BackendKind backend, int world, uint32_t share_bytes) {
  Plan plan{};
  plan.version = kNewestVersion;
  plan.world = world;
  plan.backend = backend;
  plan.executor = Executor::kInline;
  plan.link = make_link(plan.backend, LinkKind::kHost, Path::kSelf);
  plan.multiprocessors = 1;
  plan.tuning.blocks = 1;
  plan.tuning.share_bytes = share_bytes;
  return plan;
}

class LoneExecutor {
 public:
  LoneExecutor(const Plan& plan, int rank, const HostMemory& page, JoinedGroup group, RankGpu* gpu)
      : control_(part_of(page.mapping, page.offsets[0]), plan.world, rank, 10s), plan_(plan) {
    group.plan = plan;
    group.control = &control_;
    if (gpu != nullptr) {
      executor_ = must(gpu->make_executor(group));
    } else {
      executor_ = make_cpu_rank_executor(group);
    }
  }

  // In place, of f32.
  Route all_reduce(std::byte* values, size_t count, void* stream) {
    Task task = plain_task({.dtype = Dtype::kF32, .count = count}, plan_.world);
    task.in.data = task.out.data = values;
    Resolver resolver(plan_);
    const ResolvedCall resolved = resolver.resolve(task);
    (void)executor_->exchange(resolved, task, stream);
    return resolved.route;
  }

  Result<> status() { return control_.status(); }

 private:
  ControlBlock control_;
  const Plan plan_;
  std::unique_ptr<RankExecutor> executor_;
};

}  // namespace qr::test
