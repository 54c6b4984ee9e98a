#include <cmath>

#include "tests/reference/quickreduce.h"
#include "tests/system/fixture.h"

namespace qr::test {
namespace {

// Collective. The relative error of QuickReduce's arithmetic on the ranks' inputs.
double quickreduce_error(const Judge& judge, int bits) {
  const Array wide = quickreduce_sum(judge.inputs(), bits);
  Array result(judge.exact().dtype(), wide.count());
  for (size_t i = 0; i < wide.count(); ++i) result.set(i, wide.get(i));
  return total(judge.judge(result, std::nullopt)).relative_error();
}

QR_SYSTEM_SUITE(Accuracy);

constexpr size_t kCount = 65'536;
constexpr size_t kBytes = kCount * 4;
constexpr std::array kIntegerCodecs{QR_CODEC_Q8, QR_CODEC_Q6, QR_CODEC_Q4, QR_CODEC_Q3};
constexpr std::array kBits{8, 6, 4, 3};

TEST_P(Accuracy, IsNeverWorseThanQuickReduceAndFarBetterWithOutliers) {
  Rig rig(join(), kBytes);
  std::array<double, kBits.size()> mean_gain_db{};
  for (const Kind kind :
       {Kind::kNormal, Kind::kHeavyTail, Kind::kOutlierChannels, Kind::kMassive, Kind::kScattered,
        Kind::kMassivePairs, Kind::kUniform, Kind::kSparse, Kind::kPositive}) {
    const Array values = input(QR_F16, kCount, 0, kind);
    const Jury jury(values, QR_SUM);
    for (size_t i = 0; i < kBits.size(); ++i) {
      const double error = rig.check(values, {.codec = kIntegerCodecs[i]}, jury).relative_error();
      const double gain_db = 20 * std::log10(quickreduce_error(jury.own_judge(), kBits[i]) / error);
      // A lone rank has no share to spare, so on flat data the two tie.
      EXPECT_GT(gain_db, mpi_world() == 1 ? -0.1 : 0)
          << "q" << kBits[i] << ", kind " << static_cast<int>(kind);
      if (kind == Kind::kNormal) EXPECT_LT(gain_db, 6) << "a codec that is named must be used";
      if (kind >= Kind::kHeavyTail && kind <= Kind::kMassive) mean_gain_db[i] += gain_db / 3;
    }
  }
  for (size_t i = 0; kBits[i] >= 4; ++i) EXPECT_GT(mean_gain_db[i], 4.5) << "q" << kBits[i];
}

TEST_P(Accuracy, TheRelativeErrorDoesNotDependOnTheScale) {
  Rig rig(join(), kBytes);
  std::array<double, kLossyCodecs.size()> usual{};
  for (const auto& [dtype, scale] : {std::pair{QR_F32, 1.0},
                                     {QR_F32, 0x1p-100},
                                     {QR_F32, 0x1p101},
                                     {QR_F32, 1e-30},
                                     {QR_F32, 1e-7},
                                     {QR_F32, 1e30},
                                     {QR_BF16, 1.0},
                                     {QR_BF16, 1e-30},
                                     {QR_BF16, 1e30}}) {
    const Array values = input(dtype, kCount, 0, Kind::kOutlierChannels, scale);
    const Jury jury(values, QR_SUM);
    // Other factors round the values and their scales differently.
    const bool is_power_of_two = std::exp2(std::ilogb(scale)) == scale;
    for (size_t i = 0; i < usual.size(); ++i) {
      const double error = rig.check(values, {.codec = kLossyCodecs[i]}, jury).relative_error();
      if (scale == 1) usual[i] = error;
      EXPECT_NEAR(error / usual[i], 1, is_power_of_two ? 0.002 : 0.03) << scale;
    }
  }
}

// A rotation gathers a drift of its codes in a few places of the block, so each place is tested.
TEST_P(Accuracy, TheErrorHasNoDriftAtAnyPlaceOfABlock) {
  Rig rig(join(), kBytes);
  const Array values = input(QR_F32, kCount, 0, Kind::kHeavyTail);
  const Array exact = rig.reduce(values);
  for (const qr_codec codec : kLossyCodecs) {
    const Array result = rig.reduce(values, {.codec = codec});
    std::array<double, kJudgedBlockValues> sums{};
    double sum = 0;
    double squares = 0;
    for (size_t i = 0; i < kCount; ++i) {
      const double error = result.get(i) - exact.get(i);
      sums[i % sums.size()] += error;
      sum += error;
      squares += error * error;
    }
    // In standard deviations.
    EXPECT_LT(std::abs(sum) / std::sqrt(squares), 4.5) << codec;
    for (const double part : sums)
      EXPECT_LT(std::abs(part) / std::sqrt(squares / sums.size()), 6) << codec;
  }
}

TEST_P(Accuracy, IntegerCodecsCarryOnesExactly) {
  Rig rig(join(), kBytes);
  Array ones(QR_F32, kCount);
  for (size_t i = 0; i < kCount; ++i) ones.set(i, 1);
  const Array exact = rig.reduce(ones);
  for (const qr_codec codec : kIntegerCodecs)
    EXPECT_TRUE(rig.reduce(ones, {.codec = codec}) == exact);
}

}  // namespace
}  // namespace qr::test
