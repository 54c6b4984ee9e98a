// CUDA's names for the shared host code.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include "proto/wire/types.h"

#define QR_GPU(name) cuda##name

namespace qr::gpu::vendor {

inline constexpr BackendKind kKind = BackendKind::kCuda;

inline constexpr uint32_t kUsualTicksPerUs = 1000;

// The least time that a block waits for its peers before it is parked.
inline constexpr uint32_t kPatienceUs = 20'000;

// How many logical blocks can be packed into one CUDA block, which then has a multiprocessor's
// registers to itself. A GPU with little shared memory packs fewer.
inline constexpr uint32_t kMaxPackedBlocks = 2;

inline constexpr bool kCopiesAsynchronously = true;  // to shared memory

// How much a block of a lossy or a streamed kernel keeps in flight into shared memory.
inline constexpr uint32_t kPrefetchBytes = 64 << 10;

using Context = CUcontext;
using DeviceProperties = cudaDeviceProp;

// await_previous_kernel() waits only in code that was compiled for sm_90 or later.
inline bool can_overlap_launches(const cudaFuncAttributes& kernel) {
  return kernel.ptxVersion >= 90;
}

// Makes a GPU's context current, and restores the previous one at the end. cudaSetDevice could not
// restore "none": it would start GPU 0. The capture mode is relaxed meanwhile, so that our calls do
// not invalidate a graph capture in progress.
class Scope {
 public:
  explicit Scope(Context context) {
    cuCtxGetCurrent(&previous_);
    changed_ = previous_ != context;
    if (changed_) cuCtxSetCurrent(context);
    is_relaxed_ = cuThreadExchangeStreamCaptureMode(&mode_) == CUDA_SUCCESS;
  }
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope() {
    if (is_relaxed_) cuThreadExchangeStreamCaptureMode(&mode_);
    if (changed_) cuCtxSetCurrent(previous_);
  }

 private:
  Context previous_ = nullptr;
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
  bool changed_;
  bool is_relaxed_;
};

}  // namespace qr::gpu::vendor
