// A short list of addresses that takes two registers: lane i of a warp holds address i.
#pragma once

#include "intrinsics.cuh"
#include "kernels/codec/numbers.h"

namespace qr::gpu {

struct Addresses {
  std::byte* own;

  // Every lane must call, with the same `index`.
  QR_DEVICE std::byte* of(uint32_t index) const {
    const auto bits = reinterpret_cast<uintptr_t>(own);
    const uint64_t high = from_lane(bits >> 32, index);
    return bits_as<std::byte*>(high << 32 | from_lane(static_cast<uint32_t>(bits), index));
  }
};

}  // namespace qr::gpu
