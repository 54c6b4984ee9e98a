// Ranks whose libraries route one call differently, as two releases might. No daemon would give
// them different plans, so this test makes their executors itself.
#include <future>

#include "kernels/api/plugin.h"
#include "proto/shared/staging.h"
#include "tests/fault/job.h"

namespace qr::test {
namespace {

constexpr size_t kCount = 20'000;

Plan plan_with_shares_of(uint32_t share_bytes) {
  Plan plan{};
  plan.world = 2;
  plan.backend = static_cast<BackendKind>(backend_under_test());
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
      : control_(part_of(page.mapping, page.offsets[0]), 2, rank, 10s), plan_(plan) {
    group.plan = plan;
    group.control = &control_;
    executor_ = gpu != nullptr ? must(gpu->make_executor(group)) : make_cpu_rank_executor(group);
  }

  void all_reduce(std::byte* values, void* stream) {
    Task task = plain_task({.dtype = Dtype::kF32, .count = kCount}, 2);
    task.in.data = task.out.data = values;
    (void)executor_->exchange(Resolver(plan_).resolve(task), task, stream);
  }

  Result<> status() { return control_.status(); }

 private:
  ControlBlock control_;
  const Plan plan_;
  std::unique_ptr<RankExecutor> executor_;
};

// A process can pin an address only once, so each rank maps the page for itself.
HostMemory mapped_again(const HostMemory& memory) {
  return {
      {}, memory.size_bytes, memory.offsets, must(map_host_memory(memory.fd, memory.size_bytes))};
}

Result<> outcome_with_shares_of(uint32_t first_bytes, uint32_t second_bytes) {
  const auto platform = open_platform(backend_under_test(), 0);
  const std::array plans{plan_with_shares_of(first_bytes), plan_with_shares_of(second_bytes)};
  const HostMemory page = must(create_host_memory(1, group_page_bytes(2)));
  const HostMemory staging = must(create_host_memory(2, staging_bytes(plans[1])));
  std::unique_ptr<RankGpu> gpu;
  Mapping reachable = staging.mapping;
  if (platform->is_gpu()) {
    gpu = must(must(load_plugin(plans[0].backend))->for_ranks.open(0));
    must(gpu->load_kernels());
    reachable = must(gpu->pin(reachable, staging.size_bytes));
  }
  JoinedGroup group{};
  for (const size_t offset : staging.offsets) group.staging.push_back(part_of(reachable, offset));

  std::array<LoneExecutor, 2> ranks{
      {{plans[0], 0, page, group, gpu.get()}, {plans[1], 1, mapped_again(page), group, gpu.get()}}};
  const std::array values{platform->upload(filled(kCount, 1)), platform->upload(filled(kCount, 2))};
  const std::array streams{platform->make_stream(), platform->make_stream()};
  auto second = std::async(std::launch::async,
                           [&] { ranks[1].all_reduce(values[1].get(), streams[1].get()); });
  ranks[0].all_reduce(values[0].get(), streams[0].get());
  second.get();
  const bool is_right = platform->read(values[0].get(), QR_F32, kCount) == filled(kCount, 3);
  EXPECT_EQ(is_right, first_bytes == second_bytes);
  return ranks[0].status();
}

TEST(Routes, ThatDifferAreAMismatchAndNotAWrongSum) {
  EXPECT_EQ(in_child([] {
              EXPECT_TRUE(outcome_with_shares_of(8 * kKiB, 8 * kKiB));
              const Result<> outcome = outcome_with_shares_of(4 * kKiB, 8 * kKiB);
              ASSERT_FALSE(outcome);
              EXPECT_EQ(outcome.error().status, Status::kMismatch);
              EXPECT_THAT(outcome.error().message, testing::HasSubstr("routed it differently"));
            }),
            0);
}

}  // namespace
}  // namespace qr::test
