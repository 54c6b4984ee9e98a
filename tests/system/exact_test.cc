#include <random>

#include "tests/system/fixture.h"

namespace qr::test {
namespace {

QR_SYSTEM_SUITE(Exact);

constexpr std::array kTypes{QR_F16, QR_BF16, QR_F32, QR_F64, QR_I8, QR_U8, QR_I32, QR_I64};
constexpr size_t kSmallBytes = 3'000;
constexpr size_t kLargeBytes = 600'008;

TEST_P(Exact, EveryTypeAndOperationEqualsTheReference) {
  std::array rigs{Rig(join_narrow(QR_ALGORITHM_ONE_SHOT), kLargeBytes),
                  Rig(join_narrow(QR_ALGORITHM_TWO_SHOT), kLargeBytes)};
  for (const qr_dtype dtype : kTypes) {
    for (const qr_op op : {QR_SUM, QR_AVG, QR_MIN, QR_MAX, QR_PROD}) {
      if (is_slow() && op != dtype % 5) continue;
      for (const size_t size : {kSmallBytes, is_slow() ? kLargeBytes / 8 : kLargeBytes}) {
        const Array values = input(dtype, size / value_bytes(dtype), op, Kind::kAnyBits);
        const Jury jury(values, op);
        for (Rig& rig : rigs) rig.check(values, {.op = op}, jury);
        rigs[1].check(values, {.op = op, .group_buffers = true}, jury);
      }
    }
  }
}

TEST_P(Exact, EverySizeEqualsTheReferenceOnTheDefaultPlan) {
  constexpr size_t kLastCount = 3'000'000;
  Rig rig(join(), kLastCount * 2);
  for (size_t count = 5; count <= kLastCount; count = count * 3 + 1) {
    const Array values = input(QR_BF16, count);
    const Jury jury(values, QR_SUM);
    rig.check(values, {}, jury);
    rig.check(values, {.in_place = true, .group_buffers = true}, jury);
  }
}

TEST_P(Exact, SumsOverflowToInfinityUnlessAskedToSaturate) {
  Rig rig(join(), 1024);
  for (const qr_dtype dtype : {QR_F16, QR_BF16, QR_F32, QR_F64}) {
    Array values(dtype, 2);
    values.set(0, largest_value(dtype));
    values.set(1, -largest_value(dtype));
    const Array plain = rig.reduce(values);
    EXPECT_EQ(plain.get(0), mpi_world() > 1 ? INFINITY : largest_value(dtype));
    EXPECT_EQ(plain.get(1), -plain.get(0));
    EXPECT_TRUE(rig.reduce(values, {.saturate = true}) == values);
  }
}

TEST_P(Exact, ARowHasTheSameBitsInEveryBatch) {
  constexpr size_t kRow = 768;
  constexpr size_t kPlace = 5 * kRow;
  Rig rig(join(), 4096 * kRow * 2);
  const Array batch = input(QR_BF16, 4096 * kRow);
  const Array alone = rig.reduce(batch.slice(kPlace, kRow));
  EXPECT_TRUE(rig.reduce(batch.slice(0, 7 * kRow)).slice(kPlace, kRow) == alone);
  EXPECT_TRUE(rig.reduce(batch).slice(kPlace, kRow) == alone);
}

// The seed is the same on all ranks, so they agree on each call. Their offsets differ.
TEST_P(Exact, RandomCallsOfAnyShapeAndAlignmentKeepTheirPromise) {
  std::mt19937 random(2026);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  std::array rigs{Rig(join_narrow(QR_ALGORITHM_AUTO), 1 << 20), Rig(join(), 1 << 20)};
  for (int call = 0; call < repeats(120); ++call) {
    const qr_codec codec =
        random() % 2 == 0 ? QR_CODEC_EXACT : kLossyCodecs[random() % kLossyCodecs.size()];
    const bool lossy = codec != QR_CODEC_EXACT;
    const qr_dtype dtype = kTypes[random() % (lossy ? 3 : kTypes.size())];
    const size_t bytes = value_bytes(dtype);
    const size_t limit = size_t{1} << (4 + random() % 17);
    const size_t count = random() % limit / bytes;
    const auto offset = [&] {
      return random() % 2 == 0 ? 0 : (random() + mpi_rank()) % 33 * bytes;
    };
    const How how{.op = static_cast<qr_op>(random() % (lossy ? 2 : 5)),
                  .codec = codec,
                  .saturate = random() % 4 == 0,
                  .in_place = random() % 2 == 0,
                  .group_buffers = random() % 2 == 0,
                  .in_offset_bytes = offset(),
                  .out_offset_bytes = offset()};
    rigs[call % 2].check(input(dtype, count, call, static_cast<Kind>(random() % 5)), how);
  }
}

TEST_P(Exact, OddCountsAreRightWithEveryCodec) {
  constexpr size_t kLongCount = 10'000'019;
  Rig rig(join(), kLongCount * 2);
  for (const size_t count : {size_t{0}, size_t{1}, size_t{31}, size_t{33}, kLongCount}) {
    if (count == kLongCount && is_slow() && GetParam().link == QR_LINK_HOST) continue;
    const Array values = input(QR_BF16, count);
    const Jury jury(values, QR_SUM);
    for (const qr_codec codec : kCodecs) rig.check(values, {.codec = codec}, jury);
  }
}

TEST_P(Exact, AMessageLargerThanAllOfStagingStreamsThrough) {
  if (mpi_world() > 2) GTEST_SKIP() << "two ranks show this, with a fraction of the memory";
  qreduce::Communicator comm = join();
  const size_t staging_bytes = comm.info().staging_bytes;
  EXPECT_LE(staging_bytes, size_t{64} << 20);
  Rig rig(std::move(comm), staging_bytes + 4096);
  rig.check(input(QR_I64, staging_bytes / 8 + 511, 0, Kind::kAnyBits), {.in_place = true});
}

}  // namespace
}  // namespace qr::test
