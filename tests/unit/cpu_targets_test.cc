// The CPU's loops on every instruction set that this machine has.
#include <gtest/gtest.h>
#include <hwy/targets.h>

#include "kernels/cpu/arithmetic.h"
#include "kernels/cpu/pipeline.h"
#include "kernels/cpu/supported_targets.h"
#include "tests/support/bench.h"

namespace qr::test {
namespace {

using cpu::Writes;

constexpr size_t kCount = 5003;
constexpr uint32_t kWorld = 3;

TEST(CpuTargets, TheLibraryChoosesAsHighwayWould) {
  const auto best = [](int64_t targets) {
    return (targets & HWY_TARGETS) & -(targets & HWY_TARGETS);
  };
  EXPECT_EQ(best(cpu::supported_targets()), best(hwy::SupportedTargets()));
}

class CpuTarget : public testing::TestWithParam<int64_t> {
 protected:
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }

  static std::vector<Array> inputs(qr_dtype dtype, Kind kind) {
    return {make_input(dtype, kCount, 1, kind), make_input(dtype, kCount, 2, kind),
            make_input(dtype, kCount, 3, kind)};
  }
};

INSTANTIATE_TEST_SUITE_P(, CpuTarget, testing::ValuesIn(hwy::SupportedAndGeneratedTargets()),
                         [](const auto& target) { return hwy::TargetName(target.param); });

TEST_P(CpuTarget, ExactResultsHaveTheReferencesBits) {
  for (const qr_dtype dtype : {QR_F16, QR_BF16, QR_F32, QR_F64, QR_I8, QR_U8, QR_I32, QR_I64}) {
    const std::vector<Array> in = inputs(dtype, Kind::kAnyBits);
    const std::array<const std::byte*, kWorld> sources{in[0].data(), in[1].data(), in[2].data()};
    for (const qr_op op : {QR_SUM, QR_AVG, QR_MIN, QR_MAX, QR_PROD}) {
      const Array exact = exact_all_reduce(in, op);
      for (const Writes writes : {Writes::kCached, Writes::kStreamed}) {
        Array out(dtype, kCount);
        Array slot(dtype, kCount);
        cpu::reduce_exact(static_cast<Dtype>(dtype), {static_cast<Op>(op), false, kWorld}, sources,
                          {std::array{out.data()}, writes, std::array{slot.data()}}, kCount);
        EXPECT_TRUE(out == exact && slot == exact) << "type " << dtype << ", operation " << op;
      }
    }
  }
}

TEST_P(CpuTarget, ACopyMovesItsBytesAndNoOthers) {
  const Array from = make_input(QR_U8, kCount, 1, Kind::kAnyBits);
  for (size_t offset = 0; offset < 70; ++offset) {
    const size_t size = kCount - 71 * offset - offset;
    Array expected(QR_U8, kCount + 70);
    std::memcpy(expected.data() + offset, from.data(), size);
    for (const Writes writes : {Writes::kCached, Writes::kStreamed}) {
      Array to(QR_U8, kCount + 70);
      cpu::copy(to.data() + offset, from.data(), size, writes);
      EXPECT_TRUE(to == expected) << offset;
    }
  }
}

TEST_P(CpuTarget, ConversionsRoundAsTheReferenceDoes) {
  const Array wide = make_input(QR_F32, kCount, 1, Kind::kAnyBits);
  std::vector<float> values(kCount);
  for (const qr_dtype dtype : {QR_F16, QR_BF16}) {
    std::memcpy(values.data(), wide.data(), wide.size_bytes());
    Array narrow(dtype, kCount);
    cpu::narrow(static_cast<Dtype>(dtype), values, narrow.data());
    cpu::widen(static_cast<Dtype>(dtype), narrow.data(), values);
    for (size_t i = 0; i < kCount; ++i) {
      ASSERT_EQ(narrow.raw<uint16_t>(i), (dtype == QR_F16 ? to_f16 : to_bf16)(wide.raw<float>(i)));
      ASSERT_TRUE(std::isnan(values[i]) ? std::isnan(narrow.get(i)) : values[i] == narrow.get(i));
    }
  }
}

TEST_P(CpuTarget, EveryCodecKeepsItsBound) {
  for (const qr_dtype dtype : {QR_F16, QR_BF16, QR_F32}) {
    const Judge judge(inputs(dtype, Kind::kAnyBlocks), QR_SUM);
    for (int codec = QR_CODEC_Q8; codec <= QR_CODEC_FP6; ++codec) {
      const cpu::LossyFormat format{static_cast<Dtype>(dtype), static_cast<Codec>(codec)};
      std::vector<Array> wires(kWorld, Array(QR_F32, kCount));
      for (size_t rank = 0; rank < 2; ++rank) {
        cpu::encode(format, judge.inputs()[rank].data(), wires[rank].data(), kCount);
      }
      Array owners(dtype, kCount);
      const std::array<const std::byte*, 2> sent{wires[0].data(), wires[1].data()};
      cpu::reduce_lossy(format,
                        {{Op::kSum, false, kWorld},
                         sent,
                         judge.inputs()[2].data(),
                         wires[2].data(),
                         owners.data()},
                        kCount);
      Array peers(dtype, kCount);
      cpu::decode(format, wires[2].data(), peers.data(), kCount);
      EXPECT_TRUE(peers == owners) << codec;
      EXPECT_EQ(judge.judge(peers, static_cast<qr_codec>(codec)).wrong, 0U) << codec;
    }
  }
}

}  // namespace
}  // namespace qr::test
