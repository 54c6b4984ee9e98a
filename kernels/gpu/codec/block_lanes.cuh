// Operations on a codec's block, which is spread over 8 adjacent lanes. In this file "block" means
// those 256 values. Every lane of the warp must call these together.
//
// A lane holds 32 values, 8 from each quarter of the block, and those are its rotated run. A plain
// run is the even or the odd values of a quarter; lane 2·quarter + parity keeps its scale.
#pragma once

#include "kernels/codec/codec.h"
#include "kernels/gpu/device/lanes.cuh"

namespace qr::gpu {

inline constexpr int kRunWords = kRunValues / 2;
inline constexpr int kQuarterWords = kRunWords / kQuarters;

struct Run {
  Halves word[kRunWords];
};

// One value for each plain run: a quarter's even run in the low half, its odd run in the high.
struct PerRun {
  Halves quarter[kQuarters];
};

QR_DEVICE uint32_t lane_of_block() { return threadIdx.x % kBlockRuns; }
QR_DEVICE Halves both(float value) { return halves(value, value); }

QR_DEVICE uint32_t max_of_block(uint32_t value) {
  return across_lanes<kBlockRuns>(value, [](uint32_t a, uint32_t b) { return max(a, b); });
}

template <class T>
QR_DEVICE T sum_of_block(T value) {
  return across_lanes<kBlockRuns>(value, [](T a, T b) { return a + b; });
}

// A reduce-scatter between two lanes `kDistance` apart: the lower gets both lanes' `first`
// combined, and the upper both lanes' `second`.
template <int kDistance, class Combine>
QR_DEVICE Halves share_out(Halves first, Halves second, Combine combine) {
  const bool upper = (threadIdx.x & kDistance) != 0;
  return with_partner<kDistance>(Halves{upper ? second.bits : first.bits},
                                 Halves{upper ? first.bits : second.bits}, combine);
}

// Combines the entry for this lane's quarter (lane / 2) over the four lanes of the same parity.
template <class Combine>
QR_DEVICE Halves of_own_quarter(const PerRun& runs, Combine combine) {
  return share_out<2>(share_out<4>(runs.quarter[0], runs.quarter[2], combine),
                      share_out<4>(runs.quarter[1], runs.quarter[3], combine), combine);
}

// Completes of_own_quarter() for two quantities at once, and returns both for this lane's plain
// run.
template <class Combine>
QR_DEVICE FloatPair of_own_run(Halves a, Halves b, Combine combine) {
  return widen_f16(share_out<1>({pick_bytes<0x5410>(a.bits, b.bits)},
                                {pick_bytes<0x7632>(a.bits, b.bits)}, combine)
                       .bits);
}

// An all-gather: each lane passes its plain run's value, and gets those of all eight runs.
QR_DEVICE PerRun from_each_run(float own) {
  const uint32_t pair = halves(own, bits_as<float>(from_partner<1>(bits_as<uint32_t>(own)))).bits;
  return {{{from_lane_of_8<0>(pair)},
           {from_lane_of_8<2>(pair)},
           {from_lane_of_8<4>(pair)},
           {from_lane_of_8<6>(pair)}}};
}

QR_DEVICE PerRun for_all_runs(float value) {
  const Halves pair = both(value);
  return {{pair, pair, pair, pair}};
}

// The largest and the smallest of `kCount` words, for the even and for the odd values.
struct Range {
  Halves high;
  Halves low;
};

template <int kCount>
QR_DEVICE Range range_of(const Halves* words) {
  if constexpr (kCount == 1) {
    return {words[0], words[0]};
  } else {
    const Range a = range_of<kCount / 2>(words);
    const Range b = range_of<kCount / 2>(words + kCount / 2);
    return {larger(a.high, b.high), smaller(a.low, b.low)};
  }
}

QR_DEVICE Extremes extremes_of_plain_run(const Run& values) {
  PerRun positive;
  PerRun negative;
  QR_UNROLL
  for (int i = 0; i < kQuarters; ++i) {
    const Range range = range_of<kQuarterWords>(&values.word[i * kQuarterWords]);
    positive.quarter[i] = range.high;
    negative.quarter[i] = -range.low;
  }
  const auto most = [](Halves a, Halves b) { return larger(a, b); };
  const FloatPair run =
      of_own_run(of_own_quarter(positive, most), of_own_quarter(negative, most), most);
  return {run.low, run.high};
}

QR_DEVICE float sum_of_plain_run(const PerRun& parts) {
  const auto add = [](Halves a, Halves b) { return a + b; };
  const Halves quarter = of_own_quarter(parts, add);
  return of_own_run(quarter, quarter, add).low;
}

QR_DEVICE Extremes extremes_of(Range range) {
  return {widen_f16(larger(range.high, both_high(range.high)).bits).low,
          -widen_f16(smaller(range.low, both_high(range.low)).bits).low};
}

QR_DEVICE Extremes extremes_of_lane(const Run& values) {
  return extremes_of(range_of<kRunWords>(values.word));
}

QR_DEVICE Extremes extremes_of_quarter(const Run& values, int quarter) {
  return extremes_of(range_of<kQuarterWords>(&values.word[quarter * kQuarterWords]));
}

QR_DEVICE float magnitudes_of_lane(const Run& values) {
  Halves sums[2] = {};
  QR_UNROLL
  for (int i = 0; i < kRunWords; ++i) sums[i % 2] = sums[i % 2] + magnitude(values.word[i]);
  const FloatPair sum = widen_f16((sums[0] + sums[1]).bits);
  return sum.low + sum.high;
}

QR_DEVICE float sum_of_lane(const PerRun& parts) {
  const FloatPair sum =
      widen_f16((parts.quarter[0] + parts.quarter[1] + parts.quarter[2] + parts.quarter[3]).bits);
  return sum.low + sum.high;
}

}  // namespace qr::gpu
