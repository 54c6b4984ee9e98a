// Machines that the tests cannot have: eight GPUs, or sixteen ranks.
#include "daemon/planner.h"

#include <gmock/gmock.h>

#include "proto/staging.h"

namespace qr::daemon {
namespace {

constexpr uint32_t kMultiprocessors = 132;

std::vector<Join> ranks_on(int world, int gpus, bool mps) {
  std::vector<Join> joins(world);
  for (int rank = 0; rank < world; ++rank) {
    joins[rank].rank = rank;
    joins[rank].world = world;
    joins[rank].wishes.backend = BackendKind::kCuda;
    joins[rank].device.uuid[0] = static_cast<uint8_t>(1 + rank % gpus);
    joins[rank].device.multiprocessors = kMultiprocessors;
    joins[rank].device.resident_blocks = 2 * kMultiprocessors;
    joins[rank].device.mps = mps ? 1 : 0;
  }
  return joins;
}

class Planning : public testing::Test {
 protected:
  // The group lives as long as the test.
  Result<Plan> settle(const std::vector<Join>& joins, const Policy& policy = {}) {
    const int world = joins[0].world;
    groups.push_back(
        std::make_shared<Board>(create_host_memory(1, group_page_bytes(world))->mapping, world,
                                kDaemonRank, std::chrono::seconds(1)));
    return planner.settle(joins, policy, Link::kAuto, groups.back());
  }

  Planner planner;
  std::vector<std::shared_ptr<Board>> groups;
};

TEST_F(Planning, OnlyRanksThatTakeTurnsGetTheDaemonExecutor) {
  EXPECT_EQ(settle(ranks_on(8, 8, false))->executor, Executor::kInline);
  groups.clear();
  EXPECT_EQ(settle(ranks_on(8, 4, true))->executor, Executor::kInline);
  EXPECT_EQ(settle(ranks_on(8, 4, false))->executor, Executor::kDaemon);
  std::vector<Join> one_without = ranks_on(2, 1, true);
  one_without[1].device.mps = 0;
  EXPECT_EQ(settle(one_without)->executor, Executor::kDaemon);
}

TEST_F(Planning, NoPlanAddsMoreThanTheLimitToARank) {
  for (int world = 1; world <= kMaxGpuRanks; ++world) {
    for (const int gpus : {1, world}) {
      for (const bool mps : {false, true}) {
        const Plan plan = *settle(ranks_on(world, gpus, mps));
        EXPECT_LE(round_up(staging_layout(plan).size_bytes, 2 * kMiB) +
                      staging_layout(plan).near_bytes + plan.bounce_bytes,
                  kMaxStagingBytes);
        groups.clear();
      }
    }
  }
}

TEST_F(Planning, AllInlineGridsOfAGpuAreResidentTogether) {
  uint32_t taken = 0;
  Plan plan = *settle(ranks_on(4, 1, true));
  for (; plan.executor == Executor::kInline; plan = *settle(ranks_on(4, 1, true))) {
    taken += 4 * plan.multiprocessors;
    ASSERT_LE(taken, kMultiprocessors);
    EXPECT_LE(plan.tuning.blocks, 2 * plan.multiprocessors);
  }
  EXPECT_GE(groups.size(), 3U);

  std::vector<Join> insisting = ranks_on(4, 1, true);
  for (Join& join : insisting) join.wishes.executor = Executor::kInline;
  EXPECT_EQ(settle(insisting).error().status, Status::kOutOfMemory);
  groups.erase(groups.begin());
  EXPECT_TRUE(settle(insisting));
}

TEST_F(Planning, AMeasuredTuningServesOnlyItsOwnSetting) {
  const Tuning measured{1, 2, 3, 4, 5, 24, 4096, 12};
  Planner tuned;
  tuned.adopt_measurements(
      {{{BackendKind::kCuda, "", Executor::kInline, Link::kPeer, 4, 1}, measured}});
  ASSERT_TRUE(settle(ranks_on(4, 4, false)));
  EXPECT_EQ(tuned.settle(ranks_on(4, 4, false), {}, Link::kAuto, groups[0])->tuning.blocks, 24U);
  EXPECT_NE(tuned.settle(ranks_on(4, 2, true), {}, Link::kAuto, groups[0])->tuning.blocks, 24U);
  EXPECT_NE(tuned.settle(ranks_on(4, 4, false), {}, Link::kHost, groups[0])->tuning.blocks, 24U);
}

TEST_F(Planning, APolicyForbidsACodecAndCapsTheGrid) {
  std::vector<Join> joins = ranks_on(2, 2, false);
  for (Join& join : joins) join.wishes.codec = Codec::kQ4;
  Policy policy;
  policy.forbid_lossy = true;
  policy.fixed.max_blocks = 16;
  const Plan plan = *settle(joins, policy);
  EXPECT_EQ(plan.codec, Codec::kExact);
  EXPECT_EQ(plan.tuning.blocks, 16U);
}

}  // namespace
}  // namespace qr::daemon
