#include <gmock/gmock.h>
#include <rapidcheck.h>

#include "daemon/planning/tuning.h"
#include "kernels/select/kernel_table.h"
#include "proto/shared/staging.h"
#include "proto/wire/attach.h"
#include "proto/wire/names.h"

namespace qr {
namespace {

template <class T>
T any_below(uint64_t end) {
  return static_cast<T>(*rc::gen::resize(rc::kNominalSize, rc::gen::inRange<uint64_t>(0, end)));
}

Call any_call() {
  Call call;
  call.codec = static_cast<Codec>(1 + any_below<int>(7));
  call.dtype = any_below<Dtype>(is_lossy(call.codec) ? 3 : 8);
  call.op = any_below<Op>(is_lossy(call.codec) ? 2 : 5);
  call.saturate = any_below<bool>(2);
  call.refused = any_below<uint16_t>(1 << 16);
  call.count = any_below<uint64_t>(uint64_t{1} << any_below<int>(37));
  call.collective = any_below<Collective>(is_lossy(call.codec) ? 3 : 7);
  call.is_unequal = any_below<bool>(2);
  call.root = any_below<uint8_t>(kMaxRanks);
  call.slabs = any_below<uint32_t>(kMaxSlabs + 1);
  if (call.collective == Collective::kAllReduce) call.norm = any_below<NormOutput>(3);
  call.columns = (1 + any_below<uint32_t>(80)) << any_below<int>(10);
  call.in_buffer = any_below<BufferId>(3);
  call.out_buffer = any_below<BufferId>(1 << 28);
  return call;
}

Plan any_plan() {
  Plan plan{};
  plan.world = 1 + any_below<uint32_t>(kMaxGpuRanks);
  plan.backend = static_cast<BackendKind>(1 + any_below<int>(3));
  plan.executor = static_cast<Executor>(1 + any_below<int>(2));
  plan.link =
      make_link(plan.backend, static_cast<LinkKind>(1 + any_below<int>(2)), any_below<Path>(7));
  plan.version = 1 + any_below<uint16_t>(kNewestVersion);
  plan.algorithm = any_below<Algorithm>(3);
  plan.tuning =
      daemon::default_tuning({plan.backend, "", plan.executor, plan.link.kind, plan.world, 1}, 264);
  plan.tuning.blocks = 1 + any_below<uint32_t>(plan.tuning.blocks);
  return plan;
}

TEST(Signature, HoldsEveryFieldOfACall) {
  EXPECT_TRUE(rc::check([] {
    Call call = any_call();
    call.is_eager = any_below<bool>(2);
    call.combiner = any_below<uint8_t>(256);
    const Signature signature = sign(call);
    for (const uint64_t word : signature) RC_ASSERT((word >> kSignatureWordBits) == 0U);
    RC_ASSERT(
        describe_difference(0, call, 1, read_signature(signature)).starts_with("ranks 0 and 1"));
  }));
}

TEST(Route, ItsTilesCoverTheMessageAndNoneIsEmpty) {
  EXPECT_TRUE(rc::check([] {
    const Plan plan = any_plan();
    const Call call = any_call();
    const Route way = route(plan, call, call.in_group_buffers());
    const uint64_t tiles = uint64_t{way.rounds} * way.blocks + way.longer_blocks;
    RC_ASSERT(way.blocks >= 1U && way.blocks <= plan.tuning.blocks && way.rounds >= 1U);
    RC_ASSERT(tiles * way.tile_bytes >= call.size_bytes());
    RC_ASSERT((tiles - 1) * way.tile_bytes < std::max<uint64_t>(call.size_bytes(), 1));
    RC_ASSERT(plan.algorithm == Algorithm::kAuto || is_sharded(call.collective) ||
              way.algorithm == plan.algorithm);
  }));
}

TEST(Route, ItsSignatureTellsItFromAnotherPlans) {
  EXPECT_TRUE(rc::check([] {
    const Call call = any_call();
    const Plan plan = any_plan();
    Plan other = any_plan();
    other.world = plan.world;
    const auto wire_of = [](const Route& way) {
      return std::tuple(static_cast<int>(way.algorithm), static_cast<int>(way.protocol), way.pushes,
                        way.blocks, way.share_bytes, way.tile_bytes, way.rounds, way.longer_blocks);
    };
    const Route ours = route(plan, call, true);
    const Route theirs = route(other, call, true);
    RC_ASSERT((sign(ours) >> kSignatureWordBits) == 0U);
    RC_ASSERT((sign(ours) == sign(theirs)) == (wire_of(ours) == wire_of(theirs)));
  }));
}

TEST(KernelTable, HasAKernelForEveryRoute) {
  EXPECT_TRUE(rc::check([] {
    const Plan plan = any_plan();
    const Call call = any_call();
    const Route way = route(plan, call, any_below<bool>(2));
    RC_ASSERT(find_kernel(kernel_key(call, plan.world, way.algorithm, way.protocol, Fusion::kNone))
                  .has_value());
  }));
}

TEST(KernelTable, NoRowIsHiddenByEarlierOnes) {
  for (uint32_t number = 0; number < kKernels.size(); ++number) {
    const KernelRow& row = kKernels[number];
    const KernelKey key{
        row.collectives.first(),
        row.dtypes.first(),
        row.codec,
        row.algorithms.has(Algorithm::kOneShot) ? Algorithm::kOneShot : Algorithm::kTwoShot,
        row.protocol,
        row.fusions.first(),
        row.only_plain_sums,
        row.worlds.has(3) ? 3 : row.worlds.first(),
        !row.only_pulls,
        row.is_refined,
        row.streams};
    EXPECT_EQ(find_kernel(key), static_cast<KernelId>(number)) << "row " << number;
  }
}

TEST(Route, AShareFitsItsSlot) {
  EXPECT_TRUE(rc::check([] {
    const Plan plan = any_plan();
    const Call call = any_call();
    const Route way = route(plan, call, false);
    if (way.protocol == Protocol::kLl) {
      RC_ASSERT(way.share_bytes <= kLlShareBytes && way.tiles_of(0) == 1U);
      RC_ASSERT(way.blocks <= ll_blocks(plan));
      return;
    }
    const uint64_t values = way.share_bytes / size_of(call.dtype);
    const uint64_t wire_bytes =
        is_lossy(call.codec) ? values * (2 * bits_of(call.codec) + 1) / 16 : way.share_bytes;
    const bool is_pulled =
        way.algorithm == Algorithm::kOneShot && !scatters(call.collective) && !plan.link.pushes;
    RC_ASSERT(wire_bytes <= uint64_t{is_pulled ? plan.world : 1} * staging_layout(plan).slot_bytes);
  }));
}

TEST(Route, ThatSuitsANormHasTilesOfWholeRows) {
  EXPECT_TRUE(rc::check([] {
    Call call = any_call();
    call.collective = Collective::kAllReduce;
    call.codec = Codec::kExact;
    call.norm = NormOutput::kSameType;
    const Route way = route(any_plan(), call, false);
    if (!way.suits_norm || (way.protocol == Protocol::kLl && way.algorithm == Algorithm::kOneShot))
      return;
    RC_ASSERT((way.tile_bytes % (call.columns * size_of(call.dtype))) == 0U);
    RC_ASSERT(way.tile_bytes <= kNormRowChunks * kChunkBytes);
  }));
}

TEST(Names, CaseIsIgnoredAndAnErrorListsTheValidWords) {
  EXPECT_EQ(*parse<Algorithm>("Two-SHOT", "it"), Algorithm::kTwoShot);
  EXPECT_EQ(parse<LinkKind>("nvlink", "QREDUCE_LINK").error().message,
            "QREDUCE_LINK is \"nvlink\"; the valid values are auto, peer, host");
}

TEST(Names, UsersTextStaysOnOneLine) {
  EXPECT_EQ(printable("a\n\x1b[2J{}%s\xff"), "a\\n\\x1b[2J{}%s\\xff");
}

}  // namespace
}  // namespace qr
