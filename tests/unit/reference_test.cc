// The reference judges everything else, so it is checked against figures worked out elsewhere.
#include <gtest/gtest.h>

#include "tests/reference/quickreduce.h"
#include "tests/support/bench.h"

namespace qr::test {
namespace {

std::vector<Array> one_value_each(qr_dtype dtype, std::initializer_list<double> values) {
  std::vector<Array> inputs;
  for (const double value : values) inputs.emplace_back(dtype, 1).set(0, value);
  return inputs;
}

std::vector<Array> normal_inputs(qr_dtype dtype) {
  std::vector<Array> inputs(4);
  for (size_t rank = 0; rank < 4; ++rank) inputs[rank] = make_input(dtype, 1 << 16, rank);
  return inputs;
}

TEST(Reference, RoundsHalvesToNearestEven) {
  EXPECT_EQ(to_f16(1 + 0x1p-11F), 0x3c00);
  EXPECT_EQ(to_f16(1 + 0x3p-11F), 0x3c02);
  EXPECT_EQ(to_f16(65519), 0x7bff);
  EXPECT_EQ(to_f16(65520), 0x7c00);
  EXPECT_EQ(to_f16(-0x1p-24F), 0x8001);
  EXPECT_EQ(to_bf16(1 + 0x1p-8F), 0x3f80);
  EXPECT_EQ(to_bf16(1 + 0x3p-8F), 0x3f82);
  EXPECT_EQ(to_bf16(-NAN), 0x7fff);
}

TEST(Reference, SumsInFp32InRankOrderAndRoundsOnce) {
  EXPECT_EQ(exact_all_reduce(one_value_each(QR_BF16, {256, 1, 1}), QR_SUM).get(0), 258);
  EXPECT_EQ(exact_all_reduce(one_value_each(QR_F32, {0x1p24, 1, 1}), QR_SUM).get(0), 0x1p24);
  EXPECT_EQ(exact_all_reduce(one_value_each(QR_F32, {1, 1, 0x1p24}), QR_SUM).get(0), 0x1p24 + 2);
  EXPECT_EQ(exact_all_reduce(one_value_each(QR_I8, {100, 100}), QR_SUM).get(0), -56);
  EXPECT_TRUE(std::isnan(exact_all_reduce(one_value_each(QR_F16, {1, NAN, 0}), QR_MIN).get(0)));
}

TEST(Reference, TheJudgeFindsOneWrongValue) {
  const Judge judge(normal_inputs(QR_F32), QR_SUM);
  Array result = judge.exact();
  EXPECT_EQ(judge.judge(result, QR_CODEC_EXACT).wrong, 0U);
  result.set_raw(7, result.raw<uint32_t>(7) ^ 1);
  EXPECT_EQ(judge.judge(result, QR_CODEC_EXACT).wrong, 1U);
  EXPECT_EQ(judge.judge(result, QR_CODEC_Q8).wrong, 0U);
  result.set(7, result.get(7) + 1);
  EXPECT_EQ(judge.judge(result, QR_CODEC_Q8).wrong, 1U);
  EXPECT_EQ(judge.judge(result, std::nullopt).wrong, 1U);
}

TEST(Reference, TheJudgeFindsABlockWhoseErrorsAddUp) {
  const Judge judge(normal_inputs(QR_F32), QR_SUM);
  Array result = judge.exact();
  for (size_t i = 256; i < 512; ++i) {
    result.set(i, result.get(i) + 0.3);
    if (i == 256) EXPECT_EQ(judge.judge(result, QR_CODEC_Q8).wrong, 0U);
  }
  EXPECT_EQ(judge.judge(result, QR_CODEC_Q8).wrong, 1U);
}

// The figures are from a separate model of QuickReduce's arithmetic, in numpy.
TEST(Reference, QuickReducesErrorIsTheKnownOne) {
  const std::vector<Array> inputs = normal_inputs(QR_F32);
  const Judge judge(inputs, QR_SUM);
  for (const auto& [bits, error] : {std::pair{8, 0.0075}, {6, 0.030}, {4, 0.121}}) {
    const Verdict verdict = judge.judge(quickreduce_sum(inputs, bits), std::nullopt);
    EXPECT_NEAR(verdict.relative_error() / error, 1, 0.03);
  }
}

}  // namespace
}  // namespace qr::test
