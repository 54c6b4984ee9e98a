#include <cmath>

#include "tests/system/fixture.h"

namespace qr::test {
namespace {

QR_SYSTEM_SUITE(Lossy);

constexpr size_t kCount = 70'001;
constexpr size_t kBytes = kCount * 4;
constexpr size_t kSpot = 33'333;

int bits_of(qr_codec codec) { return 8 - 2 * (codec - QR_CODEC_Q8); }

TEST_P(Lossy, EveryCodecAndTypeKeepsItsBound) {
  for (const qr_algorithm algorithm : kAlgorithms) {
    Rig rig(join_narrow(algorithm), 8 * kBytes);
    for (const qr_dtype dtype : kCodecTypes) {
      for (const Kind kind : {Kind::kHeavyTail, Kind::kAnyBits}) {
        const qr_op op = kind == Kind::kHeavyTail ? QR_AVG : QR_SUM;
        const bool is_long = kind == Kind::kHeavyTail && !is_slow();
        const Array values = input(dtype, is_long ? 8 * kCount : kCount, 0, kind);
        const Jury jury(values, op);
        for (const qr_codec codec : kLossyCodecs) rig.check(values, {op, codec}, jury);
      }
    }
  }
}

TEST_P(Lossy, IsNoLessAccurateThanQuickReduce) {
  Rig rig(join(), kBytes);
  for (const Kind kind :
       {Kind::kNormal, Kind::kHeavyTail, Kind::kOutlierChannels, Kind::kMassive}) {
    const Array values = input(QR_F16, 65'536, 0, kind);
    const Jury jury(values, QR_SUM);
    for (const qr_codec codec : kLossyCodecs) {
      const double error = rig.check(values, {.codec = codec}, jury).relative_error();
      // A lone rank gains nothing by summing. And a massive value erases the 31 that share its step
      // in either scheme, but not the same 31.
      const bool is_a_tie = mpi_world() == 1 || kind == Kind::kMassive;
      const double allowed = jury.quickreduce_error(bits_of(codec)) * (is_a_tie ? 1.06 : 1);
      EXPECT_LE(error, allowed) << "q" << bits_of(codec) << ", kind " << static_cast<int>(kind);
      EXPECT_GT(error, allowed / 4) << "a codec that is named must be used";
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

TEST_P(Lossy, TheRelativeErrorDoesNotDependOnTheScale) {
  Rig rig(join(), kBytes);
  for (const qr_codec codec : kLossyCodecs) {
    const auto error_at = [&](double scale) {
      return rig.check(input(QR_F32, kCount, 0, Kind::kNormal, scale), {.codec = codec})
          .relative_error();
    };
    const double usual = error_at(1);
    for (const double scale : {1e-30, 1e-7, 1e9, 1e30}) {
      EXPECT_NEAR(error_at(scale) / usual, 1, 0.03) << scale;
    }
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

}  // namespace
}  // namespace qr::test
