// Ranks whose libraries route one call differently, as two releases might. No daemon would give
// them different plans, so this test makes their executors itself.
#include <future>

#include "tests/fault/lone_executor.h"

namespace qr::test {
namespace {

constexpr size_t kCount = 20'000;

// A process can pin an address only once, so each rank maps the page for itself.
HostMemory mapped_again(const HostMemory& memory) {
  return {
      {}, memory.size_bytes, memory.offsets, must(map_host_memory(memory.fd, memory.size_bytes))};
}

Result<> outcome_if_plans(bool differ) {
  const auto platform = open_platform(backend_under_test(), 0);
  const auto backend = static_cast<BackendKind>(backend_under_test());
  std::array plans{inline_plan(backend, 2, 8 * kKiB), inline_plan(backend, 2, 8 * kKiB)};
  if (differ) plans[0].tuning.one_shot_tiles_max_bytes = kMiB;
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
                           [&] { ranks[1].all_reduce(values[1].get(), kCount, streams[1].get()); });
  ranks[0].all_reduce(values[0].get(), kCount, streams[0].get());
  second.get();
  const bool is_right = platform->read(values[0].get(), QR_F32, kCount) == filled(kCount, 3);
  EXPECT_EQ(is_right, !differ);
  return ranks[0].status();
}

TEST(Routes, ThatDifferAreAMismatchAndNotAWrongSum) {
  EXPECT_EQ(in_child([] {
              EXPECT_TRUE(outcome_if_plans(false));
              const Result<> outcome = outcome_if_plans(true);
              ASSERT_FALSE(outcome);
              EXPECT_EQ(outcome.error().status, Status::kMismatch);
              EXPECT_THAT(outcome.error().message, testing::HasSubstr("routed it differently"));
            }),
            0);
}

}  // namespace
}  // namespace qr::test
