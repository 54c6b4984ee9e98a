#include "kernels/scales.h"

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <cmath>

namespace qr {
namespace {

uint32_t any_magnitude() {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange<uint32_t>(0, kInfinityBits));
}

// Whatever the other runs of its block, a run's extremes get codes that are in range.
template <int kBits>
void extremes_have_codes() {
  using Scale = Scales<kBits>;
  const uint32_t first = any_magnitude();
  const bool alike = *rc::gen::arbitrary<bool>();
  const Extremes run{first, alike ? first ^ (any_magnitude() & 0xf'ffff) : any_magnitude()};
  const uint32_t fit = Scale::fit(run);
  const uint32_t base = Scale::base_exponent(std::max(fit, Scale::fit({any_magnitude(), 0})));
  const double step = Scale::step(Scale::pack(run, fit, base, 0), base);
  for (const double value : {bits_as<float>(run.positive), -bits_as<float>(run.negative)}) {
    const double code = std::nearbyint(value / step);
    RC_ASSERT(code >= -Scale::kLevels && code < Scale::kLevels);
  }
}

TEST(Scales, EveryFiniteValueHasACode) {
  EXPECT_TRUE(rc::check(extremes_have_codes<8>));
  EXPECT_TRUE(rc::check(extremes_have_codes<6>));
  EXPECT_TRUE(rc::check(extremes_have_codes<4>));
}

TEST(Scales, ABlocksRunsSpellItsExponent) {
  for (uint32_t base = 2; base < 241; ++base) {
    uint32_t spelled = 0;
    for (int run = 0; run < kBlockRuns; ++run) {
      const Extremes extremes{run == 3 ? kInfinityBits : 0, 0};
      if (Scales<8>::base_bit(Scales<8>::pack(extremes, 0, base, run))) spelled |= 1U << run;
    }
    EXPECT_EQ(spelled, base);
  }
}

}  // namespace
}  // namespace qr
