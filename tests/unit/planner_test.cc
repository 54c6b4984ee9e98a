// Machines that the tests cannot have: eight GPUs, or sixteen ranks.
#include "daemon/planning/planner.h"

#include <gmock/gmock.h>

#include "daemon/planning/link_choice.h"
#include "proto/shared/staging.h"

namespace qr::daemon {
namespace {

constexpr uint32_t kMultiprocessors = 132;

std::vector<Join> ranks_on(int world, int gpus, bool mps) {
  std::vector<Join> joins(world);
  for (int rank = 0; rank < world; ++rank) {
    joins[rank].rank = rank;
    joins[rank].world = world;
    joins[rank].options.backend = BackendKind::kCuda;
    joins[rank].device.uuid[0] = static_cast<uint8_t>(1 + rank % gpus);
    joins[rank].device.multiprocessors = kMultiprocessors;
    joins[rank].device.resident_blocks = 2 * kMultiprocessors;
    joins[rank].device.mps = mps ? 1 : 0;
  }
  return joins;
}

// What the daemon's driver lists, if it has the GPU of each of these ranks.
std::vector<GpuDescription> seen_of(const std::vector<Join>& joins, bool has_peer_access) {
  std::vector<GpuDescription> gpus;
  for (const Join& join : joins) {
    gpus.push_back({join.device, {}});
    for (const Join& peer : joins) {
      if (has_peer_access && peer.rank != join.rank) gpus.back().peers.push_back(peer.device.uuid);
    }
  }
  return gpus;
}

Survey survey_of(const std::vector<Join>& joins, const Result<std::vector<GpuDescription>>& seen,
                 const Result<Path>& path = Path::kNvlink) {
  // Only the last pair is that far apart.
  return Survey::of(joins, seen, [&](int gpu, int peer) -> Result<Path> {
    return std::min(gpu, peer) + 2 == std::ssize(joins) ? path : Path::kNvlink;
  });
}

class Planning : public testing::Test {
 protected:
  // The group lives as long as the test.
  Result<Plan> settle(const std::vector<Join>& joins, const Policy& policy = {},
                      const Survey& survey = {}, LinkKind after_probe = LinkKind::kAuto) {
    const int world = joins[0].world;
    groups.push_back(
        std::make_shared<ControlBlock>(create_host_memory(1, group_page_bytes(world))->mapping,
                                       world, kDaemonRank, std::chrono::seconds(1)));
    return planner.settle(joins, policy, after_probe, groups.back(), survey);
  }

  Plan settle_across(const Result<Path>& path, const std::vector<Join>& joins,
                     bool has_peer_access = true) {
    const Survey survey = survey_of(joins, seen_of(joins, has_peer_access), path);
    groups.clear();
    const Plan plan = *settle(joins, {}, survey);
    reason = explain(plan, survey);
    return plan;
  }

  std::string reason;
  Planner planner;
  std::vector<std::shared_ptr<ControlBlock>> groups;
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
        EXPECT_LE(
            round_up(staging_bytes(plan), 2 * kMiB) + local_copy_bytes(plan) + plan.bounce_bytes,
            kMaxStagingBytes);
        groups.clear();
      }
    }
  }
}

TEST_F(Planning, AnInlineGroupTakesAtMost16MiBOfAGpu) {
  for (int world = 1; world <= kMaxGpuRanks; ++world) {
    for (const int gpus : {1, (world + 1) / 2, world}) {
      for (const Path path : {Path::kNvlink, Path::kPcieSwitch, Path::kOtherSocket}) {
        for (const uint32_t max_blocks : {0, 1, 5, 16, 1000}) {
          std::vector<Join> joins = ranks_on(world, gpus, true);
          for (Join& join : joins) join.options.max_blocks = max_blocks;
          Survey survey;
          survey.farthest = path;
          const Plan plan = *settle(joins, {}, survey);
          EXPECT_LE(plan.link.stages_on_gpus ? staging_bytes(plan) : local_copy_bytes(plan),
                    16 * kMiB)
              << world << " ranks on " << gpus << " GPUs, " << max_blocks << " blocks";
          groups.clear();
        }
      }
    }
  }
}

TEST_F(Planning, EveryGroupGetsThePlanOfTheFirst) {
  for (const int gpus : {1, 4}) {
    const Plan first = *settle(ranks_on(4, gpus, true));
    for (int group = 2; group <= 32; ++group) {
      const Plan plan = *settle(ranks_on(4, gpus, true));
      EXPECT_EQ(plan.executor, Executor::kInline);
      EXPECT_EQ(plan.multiprocessors, first.multiprocessors);
      EXPECT_EQ(plan.tuning.blocks, first.tuning.blocks);
      EXPECT_EQ(plan.tuning.share_bytes, first.tuning.share_bytes);
    }
  }
}

TEST_F(Planning, AllInlineGridsOfOlderLibrariesAreResidentTogether) {
  std::vector<Join> joins = ranks_on(4, 1, true);
  for (Join& join : joins) join.preamble = {kAttachMagic, 1, 1};
  uint32_t taken = 0;
  Plan plan = *settle(joins);
  for (; plan.executor == Executor::kInline; plan = *settle(joins)) {
    taken += 4 * plan.multiprocessors;
    ASSERT_LE(taken, kMultiprocessors);
    EXPECT_LE(plan.tuning.blocks, 2 * plan.multiprocessors);
  }
  EXPECT_GE(groups.size(), 3U);

  std::vector<Join> insisting = joins;
  for (Join& join : insisting) join.options.executor = Executor::kInline;
  EXPECT_EQ(settle(insisting).error().status, Status::kOutOfMemory);
  groups.erase(groups.begin());
  EXPECT_TRUE(settle(insisting));
}

TEST_F(Planning, AMeasuredTuningServesOnlyItsOwnSetting) {
  const Tuning measured{1, 2, 3, 4, 5, 24, 4096, 12};
  Planner tuned;
  tuned.adopt_measurements(
      {{{BackendKind::kCuda, "", Executor::kInline, LinkKind::kPeer, 4, 1}, measured}});
  ASSERT_TRUE(settle(ranks_on(4, 4, false)));
  EXPECT_EQ(tuned.settle(ranks_on(4, 4, false), {}, LinkKind::kAuto, groups[0])->tuning.blocks,
            24U);
  EXPECT_NE(tuned.settle(ranks_on(4, 2, true), {}, LinkKind::kAuto, groups[0])->tuning.blocks, 24U);
  EXPECT_NE(tuned.settle(ranks_on(4, 4, false), {}, LinkKind::kHost, groups[0])->tuning.blocks,
            24U);
}

TEST_F(Planning, AGpuThatHoldsOneBlockOnAMultiprocessorGetsNoMore) {
  std::vector<Join> joins = ranks_on(2, 1, true);
  for (Join& join : joins) join.device.resident_blocks = kMultiprocessors;
  EXPECT_LE(2 * settle(joins)->tuning.blocks, kMultiprocessors);
}

TEST_F(Planning, AGpuThatTheDaemonCannotPickOutGetsInlineKernelsOnTheHostLink) {
  std::vector<Join> joins = ranks_on(2, 2, false);
  std::vector<GpuDescription> twice = seen_of(joins, true);
  twice.push_back(twice[1]);
  using Seen = Result<std::vector<GpuDescription>>;
  for (const Seen& seen :
       {Seen(Error{Status::kUnsupported, "no device"}), Seen(std::vector{twice[0]}), Seen(twice)}) {
    groups.clear();
    const Plan plan = *settle(ranks_on(4, 2, false), {}, survey_of(joins, seen));
    EXPECT_EQ(plan.executor, Executor::kInline);
    EXPECT_EQ(plan.link.kind, LinkKind::kHost);
    EXPECT_EQ(plan.fallback, Fallback::kHiddenGpu);
  }
  for (Join& join : joins) join.options.link = LinkKind::kPeer;
  EXPECT_THAT(settle(joins, {}, survey_of(joins, twice)).error().message,
              testing::HasSubstr("2 GPUs with the UUID"));
}

TEST_F(Planning, GpusWhoseFlagsCanOvertakeTheirDataNeverGetThePeerLink) {
  std::vector<Join> joins = ranks_on(2, 2, false);
  std::vector<GpuDescription> seen = seen_of(joins, true);
  EXPECT_EQ(settle(joins, {}, survey_of(joins, seen))->link.kind, LinkKind::kPeer);
  seen[1].orders_peer_writes = false;
  EXPECT_EQ(settle(joins, {}, survey_of(joins, seen))->link.kind, LinkKind::kHost);
  for (Join& join : joins) join.options.link = LinkKind::kPeer;
  EXPECT_EQ(settle(joins, {}, survey_of(joins, seen)).error().status, Status::kUnsupported);
}

TEST_F(Planning, AfterAFailedProbeNcclKeepsItsCalls) {
  const std::vector<Join> joins = ranks_on(2, 2, false);
  const Plan plan = *settle(joins, {}, survey_of(joins, seen_of(joins, true)), LinkKind::kHost);
  EXPECT_EQ(plan.fallback, Fallback::kFailedProbe);
  EXPECT_EQ(plan.takeover_max_bytes, 0U);
}

TEST_F(Planning, WithoutPeerAccessNcclHasNoBetterLinkThanOurs) {
  std::vector<Join> joins = ranks_on(2, 2, false);
  const Plan plan = settle_across(Path::kPcieSwitch, joins, false);
  EXPECT_EQ(plan.link.kind, LinkKind::kHost);
  EXPECT_EQ(plan.fallback, Fallback::kNoPeerAccess);
  EXPECT_EQ(plan.takeover_max_bytes, kNoLimit);
  for (Join& join : joins) join.options.link = LinkKind::kPeer;
  EXPECT_THAT(settle(joins, {}, survey_of(joins, seen_of(joins, false))).error().message,
              testing::HasSubstr("no peer access"));
}

TEST_F(Planning, TheFarthestPairDecidesTheLinkAndWhoMovesTheData) {
  const std::vector<Join> joins = ranks_on(4, 4, false);
  const Plan fabric = settle_across(Path::kNvlink, joins);
  EXPECT_EQ(reason, "peer link, since NVLink joins all the GPUs");
  EXPECT_FALSE(fabric.link.pushes);

  const Plan behind_switch = settle_across(Path::kPcieSwitch, joins);
  EXPECT_THAT(reason, testing::ContainsRegex("peer link.*PCIe switch.*push"));
  EXPECT_TRUE(behind_switch.link.pushes);
  EXPECT_EQ(behind_switch.tuning.direct_min_bytes, kNoLimit);
  EXPECT_LT(behind_switch.tuning.blocks, fabric.tuning.blocks);
  EXPECT_LT(behind_switch.takeover_max_bytes, fabric.takeover_max_bytes);

  for (const Path path : {Path::kHostBridge, Path::kOtherSocket}) {
    const Plan far = settle_across(path, joins);
    EXPECT_EQ(far.link.kind, LinkKind::kHost);
    EXPECT_EQ(far.fallback, Fallback::kNone);
    EXPECT_FALSE(far.link.pushes);
    EXPECT_NE(far.takeover_max_bytes, 0U);
  }
}

TEST_F(Planning, AnUnknownPathKeepsThePeerLinkAndSaysWhyItIsUnknown) {
  const Plan plan = settle_across(Error{Status::kUnsupported, "no NVML"}, ranks_on(2, 2, false));
  EXPECT_EQ(plan.link.kind, LinkKind::kPeer);
  EXPECT_THAT(reason, testing::HasSubstr("no NVML"));
}

TEST_F(Planning, ALinkThatIsAskedForAgainstTheTopologyLeavesMostCallsToNccl) {
  std::vector<Join> joins = ranks_on(4, 4, false);
  for (Join& join : joins) join.options.link = LinkKind::kHost;
  EXPECT_EQ(settle_across(Path::kNvlink, joins).takeover_max_bytes, 0U);
  for (Join& join : joins) join.options.link = LinkKind::kPeer;
  const Plan plan = settle_across(Path::kOtherSocket, joins);
  EXPECT_EQ(plan.link.kind, LinkKind::kPeer);
  EXPECT_TRUE(plan.link.pushes);
  EXPECT_LT(plan.takeover_max_bytes, kMiB);
}

TEST_F(Planning, AGroupOfOlderLibrariesGetsTheirVersionAndDoesNotPush) {
  std::vector<Join> joins = ranks_on(2, 2, false);
  for (Join& join : joins) join.preamble.oldest = join.preamble.newest = 1;
  const Plan plan = settle_across(Path::kPcieSwitch, joins);
  EXPECT_EQ(plan.version, 1);
  EXPECT_FALSE(plan.link.pushes);
  EXPECT_THAT(reason, testing::HasSubstr("cannot push"));
  // They cannot make their own buffers, as ranks on a GPU that the daemon does not see must.
  EXPECT_EQ(settle(joins, {}, {.hidden = "not seen"}).error().status, Status::kVersionMismatch);
}

TEST_F(Planning, RanksWithNoVersionInCommonAreRefusedByName) {
  std::vector<Join> joins = ranks_on(3, 3, false);
  joins[2].preamble = {kAttachMagic, kNewestVersion, kNewestVersion + 1};
  EXPECT_EQ(settle(joins)->version, kNewestVersion);
  joins[1].preamble = {kAttachMagic, 1, 1};
  const Error refusal = settle(joins).error();
  EXPECT_EQ(refusal.status, Status::kVersionMismatch);
  EXPECT_THAT(refusal.message, testing::ContainsRegex("rank 1's.* version 1, and rank 0's"));
}

TEST_F(Planning, ACodecAppliesOnlyWhereItOutrunsTheLinkUnlessItIsForced) {
  const auto plan_for = [&](Path path, uint32_t max_blocks, uint64_t forced_from = 0) {
    std::vector<Join> joins = ranks_on(4, 4, false);
    for (Join& join : joins) {
      join.options.codec = Codec::kQ4;
      join.options.max_blocks = max_blocks;
      join.forced_codec_from = forced_from;
    }
    return settle_across(path, joins);
  };
  EXPECT_TRUE(may_quantize(plan_for(Path::kOtherSocket, 0)));
  EXPECT_THAT(reason, testing::Not(testing::HasSubstr("codec")));
  EXPECT_FALSE(may_quantize(plan_for(Path::kOtherSocket, 1)));
  const Plan exact = plan_for(Path::kNvlink, 0);
  EXPECT_FALSE(may_quantize(exact));
  EXPECT_LT(exact.takeover_max_bytes, kNoLimit);
  EXPECT_THAT(reason, testing::HasSubstr("QREDUCE_CODEC_MIN_BYTES"));
  EXPECT_EQ(plan_for(Path::kNvlink, 0, 1 + 512).tuning.codec_min_bytes, 512U);
}

TEST_F(Planning, APolicyForbidsACodecAndCapsTheGrid) {
  std::vector<Join> joins = ranks_on(2, 2, false);
  for (Join& join : joins) join.options.codec = Codec::kQ4;
  Policy policy;
  policy.forbid_lossy = true;
  policy.fixed.max_blocks = 16;
  const Plan plan = *settle(joins, policy);
  EXPECT_EQ(plan.codec, Codec::kExact);
  EXPECT_EQ(launched_blocks(plan), 16U);
}

}  // namespace
}  // namespace qr::daemon
