// Column scales: every value is divided by its column's scale before it is encoded, so that the
// columns of large values do not set the steps of all others. docs/codecs.md has the method.
//
// Each rank samples some rows, and "offers" its peers a byte for each column. All ranks make the
// same scales of the same offers. Logarithms are read off a float's bits, so none is rounded by a
// library.
#pragma once

#include <algorithm>

#include "kernels/codec/codec.h"
#include "kernels/codec/feedback.h"
#include "proto/base/limits.h"

namespace qr {

inline constexpr uint32_t kSampledRows = 16;
// Scales are at least 1, so that dividing by one cannot overflow.
inline constexpr float kLargestScale = 32;
// A table of scales repeats its first columns after its last, so that a block needs no wrapping.
inline constexpr uint32_t kScaleTableColumns = kMaxScaledColumns + kBlockValues;

// The rows that a rank samples, of an input with `shares` shares. Ranks sample different rows.
struct RowSample {
  uint64_t share_rows;
  uint32_t shares;
  uint32_t rank;
  uint32_t world;

  struct Row {
    uint32_t share;
    uint64_t number;
  };
  constexpr Row operator[](uint32_t index) const {
    const uint64_t row = (2 * (index * world + rank) + 1) * share_rows / (2 * kSampledRows * world);
    return {index % shares, row};
  }
};

// The geometric mean of a column's magnitudes, which a stray large value hardly moves.
class ColumnLevel {
 public:
  constexpr void add(float value) {
    const uint32_t level = (bits_as<uint32_t>(value) & ~kSignBit) >> 16;
    if (level != 0 && level < kInfinityBits >> 16) sum_ += level + kOne;
  }

  // As the bits of a bf16, with 128 to an octave. 0 if too few values were finite and not zero.
  constexpr uint32_t level() const {
    return sum_ / kOne > kSampledRows / 2 ? sum_ % kOne / (sum_ / kOne) : 0;
  }

 private:
  static constexpr uint32_t kOne = 1 << 24;  // the count lies above the sum
  uint32_t sum_ = 0;
};

// A column's level against the mean of the rank's columns: 128 if equal, with 8 to an octave.
constexpr uint32_t offer_of(uint32_t level, uint32_t mean_level) {
  const auto offer = static_cast<int32_t>(level - mean_level + 128 * 16 + 8) / 16;
  return level == 0 ? 0 : std::clamp(offer, 1, 255);
}

class ColumnScale {
 public:
  // In rank order.
  constexpr void add(uint32_t offer) {
    if (offer == 0) return;
    sum_ += bits_as<float>(kOneBits + (offer - 128) * (kOctave / 8));
    offers_ += 1;
  }

  // As the bits of a bf16. A large column gets the square root of its magnitude, and a small one
  // the power of 3/4. Columns near the mean are left alike, since a sample cannot tell them apart.
  constexpr uint32_t scale() const {
    const auto octaves =
        offers_ == 0 ? 0 : static_cast<int32_t>(bits_as<uint32_t>(sum_ / offers_) - kOneBits);
    const int32_t below = std::min(octaves + kOctave / 4, 0) / 4 * 3;
    const int32_t above = std::max(octaves - kOctave / 2, 0) / 2;
    return (kOneBits + std::clamp(2 * kOctave + below + above, 0, 5 * kOctave)) >> 16;
  }

  static constexpr uint32_t kNeutral = 0x3f80;
  static constexpr float value(uint32_t scale) { return bits_as<float>(scale << 16); }

 private:
  static constexpr int32_t kOctave = 1 << 23;
  static constexpr uint32_t kOneBits = 0x3f80'0000;
  static_assert(bits_as<float>(kOneBits + 5 * kOctave) == kLargestScale);

  float sum_ = 0;
  float offers_ = 0;
};

// Multiplies a decoded value by its scale. Quantization must not make a finite value infinite.
constexpr float unscaled(float value, float scale, float largest) {
  const float product = value * scale;
  const bool overflows =
      !is_within(product, largest) && is_within(value, largest_finite(Dtype::kF32));
  return overflows ? (value < 0 ? -largest : largest) : product;
}

}  // namespace qr
