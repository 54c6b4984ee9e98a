// Seeded inputs of the kinds that models produce, and of the kinds that break arithmetic.
#pragma once

#include "client/tools/bench/reference/array.h"

namespace qr::bench {

enum class Kind : uint8_t {
  kNormal,
  kHeavyTail,        // Student's t with 4 degrees of freedom
  kOutlierChannels,  // 1 % of 1,024 channels are 30 times the rest, on every rank
  kMassive,          // one value in 1,021 is 2,000 times the rest
  kScattered,        // like kMassive, but at random places, so that some coincide
  kMassivePairs,     // like kMassive, with a second outlier close by
  kUniform,
  kSparse,     // nine values in ten are zero
  kPositive,   // half are zero, and the rest positive
  kAnyBlocks,  // each block of 256 has a shape, a scale and outliers of its own
  kAnyBits,    // NaN, infinities, subnormals and zeros of both signs among them
};

Array make_input(qr_dtype dtype, size_t count, uint64_t seed, Kind kind = Kind::kNormal,
                 double scale = 1);

}  // namespace qr::bench
