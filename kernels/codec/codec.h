// The lossy codecs' constants and block header, shared by all back ends. docs/codecs.md describes
// the formats and derives the bounds.
//
// A block is 256 values in 8 runs. A run is 32 values that share a scale, which travels in the
// run's 16-bit tag. A "plain" block is quantized as it is, and a "rotated" one after a Hadamard
// transform.
//
// A block is divided by its unit, a power of four, so that its largest magnitude lies just under
// 2^10. All magnitudes below are in that unit, so f16 arithmetic can hold them.
#pragma once

#include <cstdint>

#include "kernels/codec/numbers.h"

namespace qr {

inline constexpr int kRunValues = 32;
inline constexpr int kBlockRuns = 8;
inline constexpr int kBlockValues = kRunValues * kBlockRuns;
inline constexpr int kBlockOutliers = 2;

// A quarter of a rotated run's codes may be "fine": its steps are then this much smaller. The tag
// says so where it would otherwise carry an outlier.
inline constexpr int kQuarters = 4;
inline constexpr float kFineStep = 0.75F;

// No finite value decodes to a larger magnitude, in the block's unit.
inline constexpr float kBlockCeiling = 0x1p11F;

// A run's largest positive value, and the negative of its most negative one.
struct Extremes {
  float positive;
  float negative;
};

// A small float format for scales: a sign, 4 exponent bits and `kFractionBits` of fraction. Its
// magnitudes go from 2^kLowest up to 2^(kLowest + 16).
template <int kFractionBits, int kLowest>
struct ShortFloat {
  static constexpr int kCutBits = 23 - kFractionBits;
  static constexpr uint32_t kNegative = 16U << kFractionBits;
  static constexpr uint32_t kFloor = uint32_t{127 + kLowest} << kFractionBits;

  static constexpr uint32_t nearest(float size) { return cut(size, 1U << (kCutBits - 1)); }
  static constexpr uint32_t at_least(float size) { return cut(size, (1U << kCutBits) - 1); }

  static constexpr float size(uint32_t field) {
    return bits_as<float>((field % kNegative + kFloor) << kCutBits);
  }
  static constexpr float value(uint32_t field) {
    return (field & kNegative) != 0 ? -size(field) : size(field);
  }

 private:
  static constexpr uint32_t cut(float size, uint32_t rounding) {
    const uint32_t bits = ((bits_as<uint32_t>(size) & ~kSignBit) + rounding) >> kCutBits;
    return bits > kFloor ? bits - kFloor : 0;
  }
};

// PlainScale is as precise as f16, so that a run's extreme decodes unchanged.
using PlainScale = ShortFloat<10, -5>;
using RotatedScale = ShortFloat<4, -2>;

// A value is its code times its run's scale, divided by `levels`.
struct Format {
  uint32_t bits;
  bool is_float;  // codes are E4M3 or E3M2, read as numbers up to 1.75; else -levels to levels - 1
  float levels;
  float bound;  // limit on a block's RMS error, as a fraction of the ranks' summed maxima
  // The scale that a run needs, per unit of its extreme's magnitude, for that extreme
  float exact;     // to land exactly on the outermost code,
  float inside;    // to round to the outermost code,
  float opposite;  // or to round to the last code of the opposite sign.

  constexpr float per_level() const {
    return bits_as<float>(0x7f00'0000 - bits_as<uint32_t>(levels));
  }

  // The sign of a plain or rotated scale is chosen to map the run's larger extreme to -levels.
  constexpr uint32_t plain_scale(Extremes run) const {
    return PlainScale::nearest(need(run, exact)) | (flips(run) ? PlainScale::kNegative : 0);
  }
  // Wraps for a run that is too large; rotation_error() then rules the rotation out.
  constexpr uint32_t rotated_scale(Extremes run) const {
    return RotatedScale::at_least(need(run, inside)) % RotatedScale::kNegative |
           (flips(run) ? RotatedScale::kNegative : 0);
  }

  constexpr bool may_be_fine(Extremes quarter, uint32_t scale) const {
    const bool is_flipped = (scale & RotatedScale::kNegative) != 0;
    const float size = kFineStep * RotatedScale::size(scale);
    return quarter.positive * (is_flipped ? inside : opposite) <= size &&
           quarter.negative * (is_flipped ? opposite : inside) <= size;
  }

  // The squared error of a rotated run's values, given that of its codes (`of_codes`). Infinite if
  // one value could be off by more than two quantization steps of the block's `largest`.
  constexpr float rotation_error(Extremes run, uint32_t scale, float of_codes,
                                 float largest) const {
    const float size = RotatedScale::size(scale);
    const float rounding = levels * 0x1p-11F;  // of the rotation itself
    const float error = (of_codes * (1.0F / kRunValues) + rounding * rounding) * size * size;
    const bool allowed = size >= need(run, inside) && error <= 4 * largest * largest;
    return allowed ? error : bits_as<float>(kInfinityBits);
  }
  // The same for a plain run, in the same unit, so that the two can be compared.
  static constexpr float plain_error(uint32_t scale, float of_codes) {
    return of_codes * PlainScale::size(scale) * PlainScale::size(scale);
  }

 private:
  static constexpr bool flips(Extremes run) { return run.positive > run.negative; }
  constexpr float need(Extremes run, float for_larger) const {
    const float larger = (flips(run) ? run.positive : run.negative) * for_larger;
    const float smaller = (flips(run) ? run.negative : run.positive) * opposite;
    return larger > smaller ? larger : smaller;
  }
};

constexpr Format format_of(Codec codec) {
  const auto integers = [](uint32_t bits, float bound) {
    const auto levels = static_cast<float>(1 << (bits - 1));
    const float safe = levels * (1 - 0x1p-9F);  // the scale and its reciprocal are rounded
    return Format{bits, false, levels, bound, 1, levels / (safe + 0.5F), levels / (safe - 0.5F)};
  };
  switch (codec) {
    case Codec::kQ8:
      return integers(8, 1.0F / 64);
    case Codec::kQ6:
      return integers(6, 1.0F / 20);
    case Codec::kQ4:
      return integers(4, 1.0F / 5);
    case Codec::kQ3:
      return integers(3, 1 / 2.5F);
    case Codec::kFp8:
      return {8, true, 1, 1.0F / 13, 1 / 1.75F, 0, 0};
    case Codec::kFp6:
      return {6, true, 1, 1.0F / 6, 1 / 1.75F, 0, 0};
    default:
      return {};
  }
}

static_assert(every_codec([](Codec codec) { return format_of(codec).bits == bits_of(codec); }),
              "format_of() lacks a codec of proto/wire/codecs.h, or gives it another width");

// A block's header byte, stored as the top bit of each of its eight tags: 7 bits for the exponent
// of its unit, and one that says whether it is rotated.
struct BlockKind {
  static constexpr uint32_t kTagBit = 15;
  static constexpr uint32_t kNonFinite = 127;

  uint32_t byte;

  // `largest` is the bits of the block's largest magnitude, or of a NaN.
  static constexpr BlockKind of(uint32_t largest) {
    const uint32_t exponent = largest >> 23;
    // Clamped, so that the unit is never subnormal.
    return {(exponent > 9 ? exponent - 1 : 8) / 2};
  }

  constexpr BlockKind with_rotation() const { return {byte | 0x80}; }
  constexpr bool is_rotated() const { return byte >= 0x80; }
  constexpr bool is_finite() const { return byte != kNonFinite; }
  constexpr uint32_t tag_of(uint32_t run) const { return (byte >> run & 1) << kTagBit; }

  // Infinite for a non-finite block. Such a block encodes stand_in() of each value: ±1 for an
  // infinity and 0 for all else, which this unit turns into ±infinity and NaN.
  constexpr float unit() const {
    return bits_as<float>(is_finite() ? (byte % 0x80 * 2 - 7) << 23 : kInfinityBits);
  }
  constexpr float per_unit() const {
    return is_finite() ? bits_as<float>((261 - byte % 0x80 * 2) << 23) : 1;
  }
  static constexpr float stand_in(float value) {
    const uint32_t bits = bits_as<uint32_t>(value);
    return (bits & ~kSignBit) == kInfinityBits ? bits_as<float>((bits & kSignBit) | 0x3f80'0000)
                                               : 0;
  }
};

// Statistics of a block, which decide whether to try a rotation and which values are outliers.
struct BlockShape {
  uint32_t logarithms;  // the sum of logarithm_of() each run's scale
  float magnitudes;
  float largest;

  // Of a PlainScale's size, to base 2, in 1024ths above the format's floor.
  static constexpr uint32_t logarithm_of(uint32_t scale) {
    return scale % PlainScale::kNegative + curvature(scale);
  }

  // A rotated block may send values above this separately, as outliers.
  constexpr float outlier_threshold() const { return 1.68F * mean_scale(); }
  // A rotation doubles a GPU's work. In normally distributed data, where a run peaks at 2.9 times
  // the mean magnitude, it gains almost nothing. Only a large gain is worth the time with 8 bits,
  // whose error is small, and on a fast link, unless the caller has asked for accuracy.
  constexpr bool is_worth_rotating(const Format& format, bool is_refined, bool on_fast_link) const {
    const bool is_lax = format.bits == 8 || (on_fast_link && !is_refined);
    const float mean = mean_scale();
    return (is_refined && !is_lax) || largest > mean * (is_lax ? 4 : 2.09F) ||
           mean > magnitudes * ((is_lax ? 5 : 3.5F) / kBlockValues);
  }

 private:
  // A float's bits follow its logarithm in straight lines between the powers of two. This parabola
  // is the rest, to within 0.01. Without it a block's fate would depend on the data's unit.
  static constexpr uint32_t curvature(uint32_t bits) {
    const uint32_t fraction = bits % 1024;
    return fraction * (1024 - fraction) * 88 >> 18;
  }

  // The geometric mean of the runs' scales.
  constexpr float mean_scale() const {
    const uint32_t mean = logarithms / kBlockRuns;
    return PlainScale::size(mean - curvature(mean));
  }
};

// A large value that a rotated block sends outside its codes, in 6 bits of each of four tags. If
// it does not exist, each of those tags has a bit there for each fine quarter.
struct Outlier {
  static constexpr uint32_t kTagShift = 9;
  static constexpr uint32_t kTagBits = 6;
  static constexpr uint32_t kRuns = kBlockRuns / kBlockOutliers;
  static constexpr uint32_t kExistsTagBit = kTagShift + kTagBits - 1;  // in the last of the four

  uint32_t bits = 0;  // from bit 0: its place (8 bits), a PlainScale, and an "exists" bit

  static constexpr Outlier at(uint32_t place, float value) {
    const uint32_t sign = value < 0 ? PlainScale::kNegative : 0;
    return {place | (PlainScale::nearest(value) | sign) << 8 | 1U << 23};
  }

  constexpr bool exists() const { return bits >> 23 != 0; }
  constexpr uint32_t place() const { return bits & 0xff; }
  constexpr float value() const { return exists() ? PlainScale::value(bits >> 8) : 0; }

  constexpr uint32_t tag_of(uint32_t run) const {
    return (bits >> run % kRuns * kTagBits) % (1U << kTagBits) << kTagShift;
  }
  static constexpr uint32_t part_in(uint32_t tag, uint32_t run) {
    return (tag >> kTagShift) % (1U << kTagBits) << run % kRuns * kTagBits;
  }
};

constexpr uint32_t fine_tag(int quarter) { return 1U << (Outlier::kTagShift + quarter); }

// Whether the rotation first negates value `index` of a run. The pattern has a flat spectrum, so
// that a common offset does not pile up in one coefficient.
constexpr bool is_negated(int index) { return ((index & 6) == 6) != ((index & 24) == 24); }

// Lossy sums are kept at half size, so that one just past fp32's maximum is not yet infinite.
constexpr float lossy_sum_unit(Rule rule) {
  return rule.op == Op::kAvg ? 0.5F / static_cast<float>(rule.world) : 0.5F;
}

// Estimates a block's largest magnitude from one tag, for finish_lossy_sum()'s slack. The maximum
// over the block's runs is at least the true one, and large enough for the error bound to cover a
// rotated value.
constexpr float size_of_run(const Format& format, BlockKind kind, uint32_t tag, Outlier first) {
  if (!kind.is_rotated()) return PlainScale::size(tag) * (format.is_float ? 1.75F : 1);
  const float run = 0.5F * RotatedScale::size(tag);
  const float outlier = first.exists() ? PlainScale::size(first.bits >> 8) : 0;
  return run > outlier ? run : outlier;
}

// Doubles a half-size sum. Past the type's maximum it saturates if the codec's error, at most
// `half_slack`, could be the cause, and is infinite otherwise. The sum has been multiplied by
// `per_scale`, the reciprocal of its column's scale.
constexpr float finish_lossy_sum(float half, float half_slack, float largest, bool saturate,
                                 float per_scale = 1) {
  const uint32_t sign = bits_as<uint32_t>(half) & kSignBit;
  const float room = largest * per_scale;
  const float excess = bits_as<float>(bits_as<uint32_t>(half) ^ sign) - 0.5F * room;
  const float forgiven = half_slack < largest ? half_slack : largest;
  const uint32_t limit = excess <= forgiven || saturate ? bits_as<uint32_t>(room) : kInfinityBits;
  const float doubled = 2 * half;
  const auto limited = bits_as<float>(sign | limit);
  return excess > 0 ? limited : doubled;
}

}  // namespace qr
