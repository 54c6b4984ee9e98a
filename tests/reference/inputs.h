// Seeded inputs of the kinds that models produce, and of the kinds that break arithmetic.
#pragma once

#include "tests/reference/array.h"

namespace qr::test {

enum class Kind : uint8_t {
  kNormal,
  kHeavyTail,        // Student's t with 4 degrees of freedom
  kOutlierChannels,  // 1 % of 1,024 channels are 30 times the rest, on every rank
  kMassive,          // one value in 1,021 is 2,000 times the rest
  kAnyBits,          // NaN, infinities, subnormals and zeros of both signs among them
};

Array make_input(qr_dtype dtype, size_t count, uint64_t seed, Kind kind = Kind::kNormal,
                 double scale = 1);

}  // namespace qr::test
