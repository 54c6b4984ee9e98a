// Rotates a block before it is quantized: its outliers are taken out, and each lane's 32 values get
// a Hadamard transform, entirely in that lane's registers.
#pragma once

#include "kernels/gpu/codec/block_lanes.cuh"

namespace qr::gpu {

// Not normalized: doing it twice multiplies by 32.
QR_DEVICE void hadamard(Run& run) {
  QR_UNROLL
  for (Halves& word : run.word) word = multiply_add(both_high(word), {0xbc00'3c00}, both_low(word));
  QR_UNROLL
  for (int distance = 1; distance < kRunWords; distance *= 2) {
    QR_UNROLL
    for (int i = 0; i < kRunWords; ++i) {
      if ((i & distance) != 0) continue;
      const Halves first = run.word[i];
      run.word[i] = first + run.word[i + distance];
      run.word[i + distance] = first - run.word[i + distance];
    }
  }
}

QR_DEVICE void apply_signs(Run& run) {
  QR_UNROLL
  for (int i = 0; i < kRunWords; ++i) {
    if (is_negated(2 * i)) run.word[i] = -run.word[i];
  }
}

// An outlier's 8-bit place is, from bit 0: its word (4 bits), its half (1) and its lane (3).
class OutlierPlace {
 public:
  QR_DEVICE OutlierPlace(uint32_t place, bool exists)
      : words_(exists && place / kRunValues == lane_of_block() ? 1U << place % kRunWords : 0),
        mask_((place & kRunWords) != 0 ? 0xffff'0000 : 0xffff) {}

  // Replaces the value at this place. Returns the old one in both halves, or 0 in the other lanes.
  QR_DEVICE uint32_t exchange(Run& run, Halves value) const {
    uint32_t old = 0;
    QR_UNROLL
    for (uint32_t i = 0; i < kRunWords; ++i) {
      if ((words_ >> i & 1) == 0) continue;
      old = run.word[i].bits & mask_;
      run.word[i].bits = (run.word[i].bits & ~mask_) | (value.bits & mask_);
    }
    return old | pick_bytes<0x1032>(old, 0);
  }

 private:
  uint32_t words_;  // one bit, or none: NVIDIA turns bits into predicates in one instruction
  uint32_t mask_;
};

// Returns the block's largest magnitude in the high half, as an f16 cut to 6 bits of fraction, and
// its place in the low byte.
QR_DEVICE uint32_t find_largest(const Run& run) {
  Halves keys{0};
  QR_UNROLL
  for (uint32_t i = 0; i < kRunWords; ++i) {
    keys = larger(keys, {(run.word[i].bits & 0x7ff0'7ff0) | i * 0x1'0001});
  }
  const auto with_place = [](uint32_t key, uint32_t half) {
    return (key & 0x7ff0) << 16 | lane_of_block() * kRunValues | half * kRunWords | (key & 15);
  };
  return max_of_block(max(with_place(keys.bits, 0), with_place(keys.bits >> 16, 1)));
}

// Replaces the outliers with zeros. Returns the outlier of which this lane's tag carries a part.
QR_DEVICE Outlier take_outliers(Run& run, float largest, float threshold) {
  Outlier carried;
  if (!any_of_warp(largest > threshold)) return carried;
  QR_NO_UNROLL
  for (uint32_t number = 0; number < kBlockOutliers; ++number) {
    const uint32_t key = find_largest(run);
    const bool exists = widen_f16(key).high > threshold;
    if (!any_of_warp(exists)) break;
    const uint32_t value = max_of_block(OutlierPlace(key & 0xff, exists).exchange(run, {0}));
    if (exists && lane_of_block() / Outlier::kRuns == number) {
      carried = Outlier::at(key & 0xff, widen_f16(value).low);
    }
  }
  return carried;
}

// For a rotated block: whether this lane's tag has a part of an outlier, and no fine quarters.
QR_DEVICE bool carries_outlier(uint32_t tag) {
  const uint32_t lanes = bits_of_8_lanes((tag >> Outlier::kExistsTagBit & 1) != 0);
  return (lanes >> (lane_of_block() | (Outlier::kRuns - 1)) & 1) != 0;
}

// Puts the outliers back. Returns the outlier of which this lane's tag carries a part.
QR_DEVICE Outlier restore_outliers(Run& run, uint32_t tag, bool carries) {
  if (!any_of_warp(carries)) return {};
  const uint32_t part = carries ? Outlier::part_in(tag, lane_of_block()) : 0;
  const Outlier carried{
      across_lanes<Outlier::kRuns>(part, [](uint32_t a, uint32_t b) { return a | b; })};
  const auto restore = [&](Outlier outlier) {
    OutlierPlace(outlier.place(), outlier.exists()).exchange(run, both(outlier.value()));
  };
  restore({from_lane_of_8<0>(carried.bits)});
  const Outlier second{from_lane_of_8<Outlier::kRuns>(carried.bits)};
  if (any_of_warp(second.exists())) restore(second);
  return carried;
}

}  // namespace qr::gpu
