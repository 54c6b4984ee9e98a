// The part of NCCL's interface that the drop-in reads. RCCL's is the same, so one build serves
// both, and needs neither's header.
#pragma once

#include <array>
#include <cstddef>

namespace qr::nccl {

using Comm = struct Opaque*;
using Stream = void*;

enum class Code : int {
  kSuccess = 0,
  kDeviceError = 1,
  kSystemError = 2,
  kInvalidArgument = 4,
  kInvalidUsage = 5,
  kRemoteError = 6,
  kInProgress = 7,
};

struct UniqueId {
  std::array<char, 128> bytes;
};

enum class Type : int { kI8, kU8, kI32, kU32, kI64, kU64, kF16, kF32, kF64, kBf16, kE4M3, kE5M2 };
enum class Operation : int { kSum, kProd, kMax, kMin, kAvg };

// The start of ncclConfig_t.
struct Config {
  size_t size;
  unsigned magic;
  unsigned version;
  int blocking;
  int cluster_size;
  int min_blocks;
  int max_blocks;  // maxCTAs; negative if it is not set
};

using Window = struct OpaqueWindow*;

inline constexpr int kSymmetricWindow = 1;
inline constexpr int kNoColor = -1;
inline constexpr int kShrinkAborts = 1;

}  // namespace qr::nccl
