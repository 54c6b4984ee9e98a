// Refuses memory or a stream that a GPU cannot use, before anything is queued.
#pragma once

#include <array>

#include "kernels/gpu/host/gpu.h"

namespace qr::gpu {

// The GPU must be current.
class RegionCheck {
 public:
  Result<> check(const Gpu& gpu, const Region& region, Stream stream);

 private:
  static constexpr int kIndexBits = 10;
  struct Range {
    const std::byte* data;
    size_t size_bytes;
  };

  // What the driver has confirmed as reachable, so that a steady loop never queries it again.
  std::array<Range, 1 << kIndexBits> known_{};
};

Result<> check_stream(const Gpu& gpu, const Plan& plan, Stream stream);

}  // namespace qr::gpu
