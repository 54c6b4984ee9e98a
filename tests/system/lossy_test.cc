#include <cmath>

#include "tests/support/bench.h"
#include "tests/system/fixture.h"

namespace qr::test {
namespace {

QR_SYSTEM_SUITE(Lossy);

constexpr size_t kCount = 70'001;
constexpr size_t kBytes = kCount * 4;
constexpr size_t kSpot = 33'333;

TEST_P(Lossy, EveryCodecAndTypeKeepsItsBound) {
  for (const qr_algorithm algorithm : kAlgorithms) {
    Rig rig(join_narrow(algorithm), 4 * kBytes);
    for (const qr_dtype dtype : kCodecTypes) {
      for (const Kind kind : {Kind::kAnyBlocks, Kind::kAnyBits}) {
        const qr_op op = kind == Kind::kAnyBlocks ? QR_AVG : QR_SUM;
        const bool is_long = kind == Kind::kAnyBlocks && !is_slow();
        const Array values = input(dtype, is_long ? 4 * kCount : kCount, 0, kind);
        const Jury jury(values, op);
        for (const qr_codec codec : kLossyCodecs) rig.check(values, {op, codec}, jury);
      }
    }
  }
}

TEST_P(Lossy, AHugeValueIsNeitherClampedNorInfinite) {
  Rig rig(join(), kBytes);
  Array values(QR_BF16, kCount);
  for (size_t i = 0; i < kCount; ++i) values.set(i, i == kSpot && mpi_rank() == 0 ? 1e30 : 1);
  for (const qr_codec codec : kCodecs) {
    const Array result = rig.reduce(values, {.codec = codec});
    EXPECT_NEAR(result.get(kSpot), 1e30, 2e28);
    EXPECT_NEAR(result.get(0), mpi_world(), 0.02 * mpi_world());
  }
}

TEST_P(Lossy, ANonFiniteValueSpoilsOnlyItsBlock) {
  Rig rig(join(), kBytes);
  const Array clean = input(QR_BF16, kCount);
  const Jury jury(clean, QR_SUM);
  for (const qr_codec codec : kCodecs) {
    for (const double poison : {NAN, INFINITY, -INFINITY}) {
      Array values = clean;
      if (mpi_rank() == mpi_world() - 1) values.set(kSpot, poison);
      const Array result = rig.reduce(values, {.codec = codec});
      EXPECT_FALSE(std::isfinite(result.get(kSpot)));
      EXPECT_EQ(Jury(values, QR_SUM).judge(result, codec).wrong, 0U);
    }
    rig.check(clean, {.codec = codec}, jury);
  }
}

TEST_P(Lossy, ZerosStayZeros) {
  Rig rig(join(), kBytes);
  const Array zeros(QR_F32, kCount);
  for (const qr_codec codec : kLossyCodecs)
    EXPECT_TRUE(rig.reduce(zeros, {.codec = codec}) == zeros);
}

TEST_P(Lossy, OnlyATrueOverflowIsInfinite) {
  Rig rig(join(), kBytes);
  for (const qr_dtype dtype : kCodecTypes) {
    Array edge(dtype, 512);
    Array beyond(dtype, 512);
    for (size_t i = 0; i < edge.count(); ++i) {
      edge.set(i, mpi_rank() == 0 ? largest_value(dtype) * (i % 3 == 0 ? -1 : 0.999) : 0);
      beyond.set(i, largest_value(dtype));
    }
    for (const qr_codec codec : kLossyCodecs) {
      rig.check(edge, {.codec = codec});
      rig.check(beyond, {.codec = codec, .saturate = true});
      EXPECT_EQ(std::isinf(rig.reduce(beyond, {.codec = codec}).get(0)), mpi_world() > 1);
    }
  }
}

TEST_P(Lossy, ASumJustPastTheMaximumSaturates) {
  if (mpi_world() == 1) return;
  for (const qr_algorithm algorithm : kAlgorithms) {
    Rig rig(join_narrow(algorithm), kBytes);
    Array values = input(QR_F16, 4096);
    // One stands alone, and so travels as an outlier. The other lies among its like.
    const double part = 1.005 * largest_value(QR_F16) / mpi_world();
    values.set(7, part);
    for (size_t i = 1024; i < 1280; ++i) values.set(i, part);
    for (const qr_codec codec : kLossyCodecs) {
      const Array result = rig.reduce(values, {.codec = codec});
      EXPECT_NEAR(result.get(7), largest_value(QR_F16), 64) << codec;
      EXPECT_NEAR(result.get(1100), largest_value(QR_F16), 64) << codec;
    }
  }
}

TEST_P(Lossy, AnOverflowSpoilsAtMostItsBlockAndWithSaturateNothing) {
  if (mpi_world() == 1) return;
  constexpr size_t kNear = 1030;
  constexpr size_t kFar = 1031;
  for (const qr_algorithm algorithm : kAlgorithms) {
    Rig rig(join_narrow(algorithm), kBytes);
    Array values = input(QR_F16, 4096);
    values.set(kNear, 66'304.0 / mpi_world());
    values.set(kFar, largest_value(QR_F16));
    for (const qr_codec codec : {QR_CODEC_Q8, QR_CODEC_Q6, QR_CODEC_Q4}) {
      const Array result = rig.reduce(values, {.codec = codec});
      const Array clamped = rig.reduce(values, {.codec = codec, .saturate = true});
      EXPECT_FALSE(std::isfinite(result.get(kFar))) << codec;
      for (size_t i = 0; i < values.count(); ++i) {
        EXPECT_TRUE(std::isfinite(result.get(i)) || i / 256 == kFar / 256) << codec << ", " << i;
        EXPECT_TRUE(std::isfinite(clamped.get(i))) << codec << ", " << i;
      }
      rig.check(values, {.codec = codec, .saturate = true});
    }
  }
}

// Rank 0 alone has values, and each of its runs starts with the format's largest.
TEST_P(Lossy, FloatCodecsRoundToEveryCodePointOfTheirDefinition) {
  for (const qr_algorithm algorithm : kAlgorithms) {
    Rig rig(join_narrow(algorithm), kBytes);
    for (const auto& [codec, format] : {std::pair{QR_CODEC_FP8, kE4M3}, {QR_CODEC_FP6, kE3M2}}) {
      std::vector<double> numbers;
      for (uint32_t code = 0; code < format.largest_code; ++code) {
        for (const double sign : {1, -1}) {
          const double low = sign * format.value(code);
          const double gap = sign * format.value(code + 1) - low;
          for (const double part : {0.0, 0.25, 0.5, 0.75}) {
            if (numbers.size() % 64 == 0)
              numbers.insert(numbers.end(), 2, format.value(format.largest_code));
            numbers.push_back(low + part * gap);
          }
        }
      }
      Array values(QR_F32, numbers.size());
      for (size_t i = 0; mpi_rank() == 0 && i < numbers.size(); ++i)
        values.set(i, numbers[i] * 0x1p40);
      const Array result = rig.reduce(values, {.codec = codec});
      for (size_t i = 0; i < numbers.size(); ++i) {
        EXPECT_EQ(result.get(i) * 0x1p-40, format.value(format.nearest(numbers[i]))) << numbers[i];
      }
    }
  }
}

TEST_P(Lossy, AutoUsesTheGroupsCodecOnlyFromThePlansSize) {
  qr_comm_options options{};
  options.codec = QR_CODEC_Q4;
  constexpr size_t kLargeCount = 1 << 20;
  Rig rig(join(options), kLargeCount * 4);
  for (const size_t count : {size_t{64}, kLargeCount}) {
    const Array values = input(QR_F32, count);
    const bool pays = values.size_bytes() >= rig.comm().info().codec_min_bytes;
    EXPECT_TRUE(rig.reduce(values, {.codec = QR_CODEC_AUTO}) ==
                rig.reduce(values, {.codec = pays ? QR_CODEC_Q4 : QR_CODEC_EXACT}));
  }
  rig.check(input(QR_I32, kLargeCount), {.codec = QR_CODEC_AUTO});
}

TEST_P(Lossy, TheCodecCanBeForcedFromASizeAndItsCallsAreCounted) {
  Rig rig(join({.codec = QR_CODEC_Q4, .codec_min_bytes = 4000}), kBytes);
  EXPECT_EQ(rig.comm().info().codec_min_bytes, 4000U);
  for (const size_t count : {999, 1000}) {
    const Array values = input(QR_F32, count);
    const uint64_t before = rig.comm().info().quantized_calls;
    EXPECT_TRUE(rig.reduce(values, {.codec = QR_CODEC_AUTO}) ==
                rig.reduce(values, {.codec = count == 1000 ? QR_CODEC_Q4 : QR_CODEC_EXACT}));
    EXPECT_EQ(rig.comm().info().quantized_calls - before, count == 1000 ? 2U : 0U);
  }
}

}  // namespace
}  // namespace qr::test
