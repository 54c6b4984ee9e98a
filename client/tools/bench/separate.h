// The fused steps as separate kernels, written as a speed-conscious user would: the baseline for
// the fused operations. They need CUDA, bf16, and aligned rows that are a multiple of 16 bytes.
#pragma once

#include <cstddef>

#include "qreduce.h"

namespace qr::bench {

inline constexpr size_t kMostSeparateColumns = 8192;

struct SeparateKernels {
  void (*sum_slabs)(const void* in, void* out, size_t count, unsigned slabs, void* stream);
  void (*permute)(const void* in, void* out, size_t d0, size_t d1, size_t d2, void* stream);
  void (*add_and_norm)(const void* sums, const qr_norm& norm, void* out, size_t rows,
                       size_t columns, void* stream);
};

// What the module exports.
using FindSeparateKernels = const SeparateKernels*();

}  // namespace qr::bench
