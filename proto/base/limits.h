// The limits that every process of a group relies on.
#pragma once

#include <cstddef>
#include <cstdint>

namespace qr {

inline constexpr uint64_t kKiB = 1024;
inline constexpr uint64_t kMiB = 1024 * kKiB;

inline constexpr int kMaxRanks = 64;
inline constexpr int kMaxGpuRanks = 16;
inline constexpr uint32_t kMaxBlocks = 1024;  // thread blocks a rank
inline constexpr size_t kMaxNameBytes = 128;
inline constexpr size_t kMaxJobBytes = 512;

// Counts and offsets travel in the 56-bit words of a signature.
inline constexpr uint64_t kMaxMessageBytes = uint64_t{1} << 52;

// Kernels find their place within a row, or within its wider slab, in 32 bits.
inline constexpr uint64_t kMaxRowBytes = uint64_t{1} << 30;
inline constexpr uint32_t kMaxSlabs = (1U << 24) - 1;

// What a group may add to a rank's memory, apart from the buffers that the rank asks for.
inline constexpr uint64_t kMaxStagingBytes = 64 * kMiB;

inline constexpr uint32_t kDefaultTimeoutMs = 600'000;

template <class T>
constexpr T ceil_div(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <class T>
constexpr T round_up(T value, T multiple) {
  return ceil_div(value, multiple) * multiple;
}

}  // namespace qr
