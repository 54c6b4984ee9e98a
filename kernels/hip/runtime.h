// HIP's names for the shared host code.
#pragma once

#include <hip/hip_runtime_api.h>

#include "proto/wire/types.h"

#define QR_GPU(name) hip##name

namespace qr::gpu::vendor {

inline constexpr BackendKind kKind = BackendKind::kHip;

inline constexpr uint32_t kUsualTicksPerUs = 100;

// The least time that a block waits for its peers before it is parked.
inline constexpr uint32_t kPatienceUs = 20'000;

// A HIP block has a single barrier, so two logical blocks cannot be packed into one.
inline constexpr uint32_t kMaxPackedBlocks = 1;

inline constexpr bool kCopiesAsynchronously = false;  // to shared memory

// The shared memory through which a block of a lossy kernel loads.
inline constexpr uint32_t kPrefetchBytes = 32 << 10;

using Context = int;  // the GPU's ordinal
using DeviceProperties = hipDeviceProp_t;

inline bool can_overlap_launches(const hipFuncAttributes&) { return false; }

// Makes a GPU current, and restores the previous one at the end. The capture mode is relaxed
// meanwhile, so that our calls do not invalidate a graph capture in progress.
class Scope {
 public:
  explicit Scope(Context context) {
    changed_ = hipGetDevice(&previous_) == hipSuccess && previous_ != context;
    if (changed_) (void)hipSetDevice(context);
    is_relaxed_ = hipThreadExchangeStreamCaptureMode(&mode_) == hipSuccess;
  }
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope() {
    if (is_relaxed_) (void)hipThreadExchangeStreamCaptureMode(&mode_);
    if (changed_) (void)hipSetDevice(previous_);
  }

 private:
  Context previous_ = 0;
  hipStreamCaptureMode mode_ = hipStreamCaptureModeRelaxed;
  bool changed_;
  bool is_relaxed_;
};

}  // namespace qr::gpu::vendor
