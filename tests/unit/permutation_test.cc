#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "kernels/api/permutation.h"
#include "kernels/codec/minifloat.h"
#include "tests/support/bench.h"

namespace qr {
namespace {

TEST(Permutation, TwoRoundsOfSwapsPutARowInItsPlaceWithIndicesOfAnyWidth) {
  std::mt19937_64 random(6);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  for (int i = 0; i < 20'000; ++i) {
    const uint64_t outer = 2 + random() % (uint64_t{2} << i % 25);
    const uint64_t inner = outer + 1 + random() % (uint64_t{2} << i / 25 % 25);
    const Permutation permutation{nullptr, nullptr, i % 2 == 0 ? outer : inner,
                                  i % 2 == 0 ? inner : outer, 1};
    const uint64_t a = random() % permutation.outer;
    const uint64_t b = random() % permutation.inner;
    const uint64_t row = a * permutation.inner + b;
    const uint64_t between = permutation.partner_of(row, 0);
    const uint64_t last = permutation.partner_of(between, 1);
    ASSERT_EQ(last, b * permutation.outer + a);
    ASSERT_EQ(permutation.partner_of(between, 0), row);
    ASSERT_EQ(permutation.partner_of(last, 1), between);
  }
}

TEST(E4M3, EveryCodeAndEveryTieIsRoundedAsTheSpecificationSays) {
  for (uint32_t code = 0; code <= test::kE4M3.largest_code; ++code) {
    const auto value = static_cast<float>(test::kE4M3.value(code));
    const auto tie = static_cast<float>(value + test::kE4M3.value(code + 1)) / 2;
    for (const float near : {value, tie, std::nextafter(tie, 0.0F), std::nextafter(tie, 1e9F)}) {
      EXPECT_EQ(to_e4m3(near), test::kE4M3.nearest(near)) << near;
      EXPECT_EQ(to_e4m3(-near), test::kE4M3.nearest(-near)) << near;
    }
  }
  EXPECT_EQ(to_e4m3(INFINITY), 0x7e);
  EXPECT_EQ(to_e4m3(NAN), 0x7f);
}

}  // namespace
}  // namespace qr
