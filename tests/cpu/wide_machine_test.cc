// More sockets and threads than a daemon would plan on a small machine. The ranks are threads.
#include <thread>

#include "tests/fault/lone_executor.h"

namespace qr::test {
namespace {

struct Machine {
  int world;
  uint8_t sockets;
  uint32_t threads;
};

void sum_on(const Machine& machine) {
  Plan plan = inline_plan(BackendKind::kCpu, machine.world, 16 * kKiB);
  plan.sockets = machine.sockets;
  plan.tuning.blocks = machine.threads;
  const HostMemory page = must(create_host_memory(1, group_page_bytes(machine.world)));
  const HostMemory staging = must(create_host_memory(machine.world, staging_bytes(plan)));
  JoinedGroup group{};
  for (const size_t offset : staging.offsets)
    group.staging.push_back(part_of(staging.mapping, offset));

  const size_t count = machine.threads * 140'000 + 3;
  std::vector<Array> inputs;
  inputs.reserve(machine.world);
  for (int rank = 0; rank < machine.world; ++rank)
    inputs.push_back(make_input(QR_F32, count, rank));
  const Array sums = exact_all_reduce(inputs, QR_SUM);
  const auto run_rank = [&](int rank) {
    LoneExecutor executor(plan, rank, page, group, nullptr);
    // The short call between them leaves the threads' rings at different steps.
    for (const size_t part : {count, size_t{20'000}, count}) {
      Array values = inputs[rank].slice(0, part);
      const Route route = executor.all_reduce(values.data(), part, nullptr);
      EXPECT_TRUE(values == sums.slice(0, part)) << "rank " << rank;
      if (part != count) continue;
      EXPECT_EQ(route.blocks, machine.threads);
      EXPECT_EQ(route.tile_bytes / route.share_bytes,
                machine.world / std::max<uint32_t>(machine.sockets, 1));
    }
  };
  std::vector<std::jthread> ranks;
  ranks.reserve(machine.world);
  for (int rank = 0; rank < machine.world; ++rank) ranks.emplace_back(run_rank, rank);
}

TEST(WideMachine, SumsInRankOrderOnAnySocketsAndThreads) {
  for (const Machine machine : {Machine{2, 0, 8}, {4, 2, 3}, {6, 3, 1}, {8, 4, 2}, {16, 2, 1}}) {
    EXPECT_EQ(in_child([&] { sum_on(machine); }), 0)
        << machine.world << " ranks on " << +machine.sockets << " sockets";
  }
}

}  // namespace
}  // namespace qr::test
