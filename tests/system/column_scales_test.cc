#include <cmath>

#include "tests/support/outcome.h"
#include "tests/system/stage.h"

namespace qr::test {
namespace {

// Not a multiple of a codec's block, so that blocks start at many columns.
constexpr size_t kColumns = 328;
constexpr double kLargestScale = 32;

class ColumnScales : public SystemTest {
 protected:
  static size_t count() { return kColumns * 33 * mpi_world(); }
  static size_t room() { return 16 * count(); }

  // One column in eight is 40 times the others, which is too many to travel as outliers.
  static std::vector<Array> uneven_inputs(qr_dtype dtype, size_t values) {
    std::vector<Array> inputs = inputs_of_all(dtype, values, values);
    for (Array& rows : inputs) {
      for (size_t i = 0; i < values; ++i)
        rows.set(i, rows.get(i) * (i % kColumns % 40 < 5 ? 40 : 1));
    }
    return inputs;
  }

  static Array result_of(Stage& stage, qr_call call, const Array& own, size_t skew = 0) {
    const size_t shares = call.collective == QR_ALL_GATHER ? mpi_world() : 1;
    const Placed out = stage.put(blank(call.dtype, shares * call.count), skew);
    call.in = stage.put(own, skew).data;
    call.out = out.data;
    stage.run(call);
    return out.read();
  }

  // Of the small columns, which are those that gain.
  static double error_of(const Array& result, const Array& exact) {
    double squares = 0;
    for (size_t i = 0; i < exact.count(); ++i) {
      if (i % kColumns % 40 >= 5) squares += std::pow(result.get(i) - exact.get(i), 2);
    }
    return std::sqrt(squares);
  }

  static void expect_gain(Stage& stage, qr_call call, const Array& own, size_t skew = 0) {
    const qr_codec codec = std::exchange(call.codec, QR_CODEC_EXACT);
    const Array exact = result_of(stage, call, own);
    call.codec = codec;
    const double plain = error_of(result_of(stage, call, own), exact);
    call.row_length = kColumns;
    const Array scaled = result_of(stage, call, own, skew);
    EXPECT_LE(error_of(scaled, exact), plain / 2) << call.collective << ", codec " << codec;
    EXPECT_TRUE(call.collective == QR_REDUCE_SCATTER || is_same_on_all_ranks(scaled));
  }
};
INSTANTIATE_TEST_SUITE_P(, ColumnScales, testing::ValuesIn(all_ways()),
                         testing::PrintToStringParamName());

TEST_P(ColumnScales, SmallColumnsGetFarLessError) {
  Dice dice(19);
  for (const qr_algorithm algorithm : kAlgorithms) {
    Stage stage(join({.algorithm = algorithm, .max_blocks = 2}), room());
    for (const qr_dtype dtype : kCodecTypes) {
      const Array own = uneven_inputs(dtype, count())[mpi_rank()];
      const qr_codec codec = dice.of(std::array{QR_CODEC_Q6, QR_CODEC_Q4, QR_CODEC_Q3});
      expect_gain(stage, {.dtype = dtype, .op = QR_AVG, .codec = codec, .count = count()}, own,
                  dice.skew());
      // A lone rank's reduce-scatter quantizes nothing.
      if (algorithm == QR_ALGORITHM_TWO_SHOT || mpi_world() == 1) continue;
      const size_t share = count() / mpi_world();
      expect_gain(stage, {0, QR_REDUCE_SCATTER, dtype, QR_SUM, codec, 0, {}, {}, share}, own);
      expect_gain(stage, {0, QR_ALL_GATHER, dtype, QR_SUM, codec, 0, {}, {}, share},
                  own.slice(0, share));
    }
    expect_gain(stage, {.dtype = QR_BF16, .codec = QR_CODEC_Q4, .count = count(), .split_k = 2},
                uneven_inputs(QR_F32, 2 * count())[mpi_rank()]);
  }
}

TEST_P(ColumnScales, RanksMayDisagreeOnTheRowLength) {
  if (mpi_world() == 1) return;
  Stage stage(join({.max_blocks = 2}), room());
  const std::vector<Array> inputs = uneven_inputs(QR_BF16, count());
  const Judge judge(inputs, QR_SUM);
  for (const size_t other : {size_t{0}, size_t{8}, size_t{41}, count(), kColumns}) {
    const Array result = result_of(stage,
                                   {.dtype = QR_BF16,
                                    .codec = QR_CODEC_Q4,
                                    .count = count(),
                                    .row_length = mpi_rank() == 1 ? other : kColumns},
                                   inputs[mpi_rank()]);
    EXPECT_EQ(judge.judge(result, QR_CODEC_Q4).wrong, 0U) << other;
    EXPECT_TRUE(is_same_on_all_ranks(result)) << other;
  }
}

TEST_P(ColumnScales, AnyValuesKeepTheWiderBoundAndTheRules) {
  Dice dice(91);
  for (const qr_algorithm algorithm : kAlgorithms) {
    Stage stage(join_narrow(algorithm), room());
    for (int round = 0; round < repeats(36); ++round) {
      const qr_dtype dtype = dice.of(kCodecTypes);
      const qr_codec codec = dice.of(kLossyCodecs);
      const bool saturates = dice.one_in(3);
      const Kind kind =
          dice.of(std::array{Kind::kAnyBlocks, Kind::kAnyBits, Kind::kSparse, Kind::kMassive});
      const std::vector<Array> inputs = inputs_of_all(dtype, count(), round, kind);
      const Array result = result_of(stage,
                                     {.dtype = dtype,
                                      .codec = codec,
                                      .saturate = saturates,
                                      .count = count(),
                                      .row_length = kColumns},
                                     inputs[mpi_rank()], dice.skew());
      // Only the first two kinds have columns whose samples differ by much.
      const bool is_wild = kind == Kind::kAnyBlocks || kind == Kind::kAnyBits;
      const Judge judge(inputs, QR_SUM, saturates);
      EXPECT_EQ(judge.judge(result, codec, is_wild ? kLargestScale : 1).wrong, 0U) << round;
      EXPECT_TRUE(is_same_on_all_ranks(result));
    }
  }
}

TEST_P(ColumnScales, OnlyATrueOverflowIsInfinite) {
  for (const qr_algorithm algorithm : kAlgorithms) {
    Stage stage(join_narrow(algorithm), room());
    for (const qr_dtype dtype : kCodecTypes) {
      // Large columns at the type's maximum, beside small ones that are amplified, with a stray
      // large value among those.
      Array edge(dtype, count());
      Array beyond(dtype, count());
      for (size_t i = 0; i < count(); ++i) {
        const bool is_large = i % kColumns % 40 < 5 || i % 997 == 0;
        beyond.set(i, largest_value(dtype) * (is_large ? 1 : 1e-4));
        edge.set(i, mpi_rank() == 0 ? beyond.get(i) * (i % 3 == 0 ? -1 : 1) : 0);
      }
      qr_call call{.dtype = dtype, .count = count(), .row_length = kColumns};
      for (const qr_codec codec : {QR_CODEC_Q8, QR_CODEC_Q3, QR_CODEC_FP6}) {
        call.codec = codec;
        const Array result = result_of(stage, call, edge);
        size_t non_finite = 0;
        for (size_t i = 0; i < count(); ++i) non_finite += std::isfinite(result.get(i)) ? 0 : 1;
        EXPECT_EQ(non_finite, 0U) << dtype << ", codec " << codec;
      }
      call.codec = QR_CODEC_Q8;
      EXPECT_EQ(std::isfinite(result_of(stage, call, beyond).get(0)), mpi_world() == 1);
    }
  }
}

TEST_P(ColumnScales, AWrongRowLengthIsRefused) {
  Stage stage(join(), 4096);
  const Array own = input(QR_F32, 100);
  const auto with = [&](qr_collective collective, uint64_t row_length) {
    return outcome([&] {
      result_of(stage,
                {.collective = collective, .dtype = QR_F32, .count = 100, .row_length = row_length},
                own);
    });
  };
  EXPECT_THAT(with(QR_ALL_REDUCE, 8), FailsWith(QR_INVALID_ARGUMENT, "100", "row_length of 8"));
  EXPECT_THAT(with(QR_ALL_REDUCE, 200), FailsWith(QR_INVALID_ARGUMENT, "row_length of 200"));
  EXPECT_THAT(with(QR_BROADCAST, 10), FailsWith(QR_INVALID_ARGUMENT, "not take a row_length"));
  EXPECT_EQ(with(QR_ALL_REDUCE, 10), "QR_OK");
}

}  // namespace
}  // namespace qr::test
