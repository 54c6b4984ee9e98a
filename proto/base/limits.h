// The limits that every process of a group relies on.
#pragma once

#include <cstddef>
#include <cstdint>

namespace qr {

inline constexpr uint64_t kKiB = 1024;
inline constexpr uint64_t kMiB = 1024 * kKiB;

inline constexpr int kMaxRanks = 64;
inline constexpr int kMaxGpuRanks = 16;
inline constexpr uint32_t kMaxBlocks = 1024;  // thread blocks per rank
inline constexpr uint32_t kMaxThreads = 64;   // per rank, on the CPU
inline constexpr size_t kMaxNameBytes = 128;
inline constexpr size_t kMaxJobBytes = 512;

// Counts and offsets must fit the 56-bit words of a call's signature (see proto/wire/call.h).
inline constexpr uint64_t kMaxMessageBytes = uint64_t{1} << 52;

// Kernels use 32-bit offsets within a row, even where split-K input widens its values to f32.
inline constexpr uint64_t kMaxRowBytes = uint64_t{1} << 30;
inline constexpr uint32_t kMaxSlabs = (1U << 24) - 1;
// Longer rows get no column scales.
inline constexpr uint32_t kMaxScaledColumns = 16384;

// The most memory that a group may use per rank, not counting buffers that the rank allocates.
inline constexpr uint64_t kMaxStagingBytes = 64 * kMiB;
// The most that a GPU rank's counters and tables take.
inline constexpr uint64_t kRankStateBytes = 768 * kKiB;
// The staging of a built-in tuning. With the rank's state, a group then adds 16 MiB.
inline constexpr uint64_t kUsualStagingBytes = 16 * kMiB - kRankStateBytes;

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
