#include "kernels/codec/codec.h"

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <cmath>

#include "kernels/codec/minifloat.h"
#include "tests/support/bench.h"

namespace qr {
namespace {

uint32_t any_below(uint32_t end) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange<uint32_t>(0, end));
}

// Half of the time the two are close, which is when the step must widen.
Extremes any_extremes(float largest) {
  const uint32_t first = bits_as<uint32_t>(largest) - any_below(20 << 23);
  const uint32_t second = first - any_below(*rc::gen::arbitrary<bool>() ? 1 << 20 : 1 << 26);
  return {bits_as<float>(first), bits_as<float>(second)};
}

void expect_codes(const Format& format, Extremes run, float scale) {
  // As a GPU rounds it.
  const float factor = test::from_f16(test::to_f16(format.levels / scale));
  for (const double value : {run.positive, -run.negative}) {
    const double code = std::nearbyint(value * factor);
    RC_ASSERT(code >= -format.levels && code < format.levels);
  }
}

TEST(Codec, EveryValueOfARunHasACode) {
  for (const Codec codec : {Codec::kQ8, Codec::kQ6, Codec::kQ4, Codec::kQ3}) {
    const Format format = format_of(codec);
    EXPECT_TRUE(rc::check([&] {
      const Extremes plain = any_extremes(0x1p10F);
      expect_codes(format, plain, PlainScale::value(format.plain_scale(plain)));
      const Extremes rotated = any_extremes(0x1p15F);
      const uint32_t scale = format.rotated_scale(rotated);
      if (std::isinf(format.rotation_error(rotated, scale, 0, 0x1p15F))) return;
      expect_codes(format, rotated, RotatedScale::value(scale));
    }));
  }
}

TEST(Codec, EveryValueOfAFineQuarterHasACode) {
  for (const Codec codec : {Codec::kQ8, Codec::kQ6, Codec::kQ4, Codec::kQ3}) {
    const Format format = format_of(codec);
    EXPECT_TRUE(rc::check([&] {
      const uint32_t scale = any_below(2 * RotatedScale::kNegative);
      const auto near = [&] {
        return RotatedScale::size(scale) * (0.5F + any_below(4096) * 1e-4F);
      };
      const Extremes quarter{near(), near()};
      if (format.may_be_fine(quarter, scale))
        expect_codes(format, quarter, kFineStep * RotatedScale::value(scale));
    }));
  }
}

TEST(Codec, ABlocksUnitBringsItsLargestValueIntoRange) {
  for (uint32_t exponent = 0; exponent < 255; ++exponent) {
    const auto largest = bits_as<float>(exponent << 23 | 0x7f'ffff);
    const BlockKind kind = BlockKind::of(bits_as<uint32_t>(largest));
    EXPECT_EQ(kind.with_rotation().unit() * kind.per_unit(), 1);
    EXPECT_LT(largest * kind.per_unit(), 0x1p10F);
    if (largest > 1e-35F) EXPECT_GE(largest * kind.per_unit(), 0x1p8F);
  }
  EXPECT_FALSE(BlockKind::of(kInfinityBits).is_finite());
  EXPECT_FALSE(BlockKind::of(~kSignBit).is_finite());
}

template <class Mini>
void expect_the_definition(const test::ElementFormat& format) {
  const auto number = [](uint32_t half) { return double{test::from_f16(half)} * Mini::kPerHalf; };
  for (uint32_t code = 0; code <= format.largest_code; ++code) {
    const uint32_t halves = Mini::decode(code | (code + format.sign) << 16);
    EXPECT_EQ(number(halves & 0xffff), format.value(code));
    EXPECT_EQ(halves >> 16, (halves & 0xffff) | 0x8000);
  }
  for (uint32_t half = 0; number(half) <= format.value(format.largest_code); ++half) {
    const uint32_t code = format.nearest(number(half));
    ASSERT_EQ(Mini::encode(half << 16 | half | 0x8000), code << 16 | (code + format.sign)) << half;
  }
}

TEST(Minifloat, EveryCodePointAndRoundingFollowsTheDefinition) {
  EXPECT_EQ(test::kE4M3.value(test::kE4M3.largest_code), 448);
  EXPECT_EQ(test::kE4M3.value(1), 0x1p-9);
  expect_the_definition<Fp8>(test::kE4M3);
  EXPECT_EQ(test::kE3M2.value(test::kE3M2.largest_code), 28);
  EXPECT_EQ(test::kE3M2.value(1), 0.0625);
  expect_the_definition<Fp6>(test::kE3M2);
}

}  // namespace
}  // namespace qr
