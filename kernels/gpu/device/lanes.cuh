// Reductions across adjacent lanes. Every lane of the warp must call these together.
#pragma once

#include "intrinsics.cuh"
#include "kernels/codec/numbers.h"

namespace qr::gpu {

template <int kDistance, class T, class Combine>
QR_DEVICE T with_partner(T kept, T sent, Combine combine) {
  return combine(kept, bits_as<T>(from_partner<kDistance>(bits_as<uint32_t>(sent))));
}

// Every lane gets the same bits, if `combine` commutes.
template <int kLanes, class T, class Combine>
QR_DEVICE T across_lanes(T value, Combine combine) {
  if constexpr (kLanes > 2) value = across_lanes<kLanes / 2>(value, combine);
  return with_partner<kLanes / 2>(value, value, combine);
}

}  // namespace qr::gpu
