#include <cuda_bf16.h>
#include <cuda_fp8.h>

#include "client/tools/bench/separate.h"

namespace qr::bench {
namespace {

constexpr unsigned kThreads = 256;

// These use the raw bf16 pair type, so that the compiler copies each struct in one access.
struct alignas(8) Four {
  __nv_bfloat162_raw pair[2];
};
struct alignas(16) Eight {
  __nv_bfloat162_raw pair[4];
};

// Overlaps these kernels' launch with the previous kernel, as qreduce's own kernels do.
__device__ void overlap_launches() {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
  cudaTriggerProgrammaticLaunchCompletion();
#endif
}

template <class... Parameters, class... Values>
void launch(void (*kernel)(Parameters...), size_t blocks, size_t threads, void* stream,
            Values... values) {
  cudaFuncAttributes attributes{};
  cudaFuncGetAttributes(&attributes, kernel);
  cudaLaunchAttribute overlap{};
  overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  overlap.val.programmaticStreamSerializationAllowed = attributes.ptxVersion >= 90;
  const cudaLaunchConfig_t config{
      dim3(blocks), dim3(threads), 0, static_cast<cudaStream_t>(stream), &overlap, 1};
  cudaLaunchKernelEx(&config, kernel, (Parameters)values...);
}

__global__ void sum_slabs(const float4* in, Four* out, size_t quads, unsigned slabs) {
  const size_t i = size_t{blockIdx.x} * kThreads + threadIdx.x;
  overlap_launches();
  if (i >= quads) return;
  float4 sum{-0.0F, -0.0F, -0.0F, -0.0F};
#pragma unroll 4
  for (unsigned slab = 0; slab < slabs; ++slab) {
    const float4 next = __ldcs(in + slab * quads + i);
    sum = {sum.x + next.x, sum.y + next.y, sum.z + next.z, sum.w + next.w};
  }
  out[i] = {{__floats2bfloat162_rn(sum.x, sum.y), __floats2bfloat162_rn(sum.z, sum.w)}};
}

__global__ void permute(const uint4* in, uint4* out, unsigned d0, unsigned d1, unsigned d2) {
  const unsigned i = blockIdx.x * 2 * kThreads + threadIdx.x;
  unsigned from[2];
  for (unsigned j = 0; j < 2; ++j) {
    const unsigned row = (i + j * kThreads) / d2;
    from[j] = (row % d0 * d1 + row / d0) * d2 + (i + j * kThreads) % d2;
  }
  overlap_launches();
  uint4 atoms[2] = {};
  for (unsigned j = 0; j < 2; ++j) {
    if (i + j * kThreads < d0 * d1 * d2) atoms[j] = __ldcs(in + from[j]);
  }
  for (unsigned j = 0; j < 2; ++j) {
    if (i + j * kThreads < d0 * d1 * d2) out[i + j * kThreads] = atoms[j];
  }
}

__device__ float sum_of_warp(float value) {
  for (int distance = 16; distance > 0; distance /= 2)
    value += __shfl_xor_sync(~0U, value, distance);
  return value;
}

// Each thread block handles one row, and keeps it in registers.
__global__ void add_and_norm(const Eight* sums, qr_norm norm, void* out, unsigned atoms) {
  __shared__ float of_warps[32];
  const size_t i = size_t{blockIdx.x} * atoms + threadIdx.x;
  const bool exists = threadIdx.x < atoms;
  overlap_launches();
  Eight row{};
  Eight weight{};
  float2 values[4];
  float squares = 0;
  if (exists) {
    const Eight sum = sums[i];
    row = static_cast<const Eight*>(norm.residual)[i];
    weight = static_cast<const Eight*>(norm.weight)[threadIdx.x];
    for (int j = 0; j < 4; ++j) {
      const float2 a = __bfloat1622float2(sum.pair[j]);
      const float2 b = __bfloat1622float2(row.pair[j]);
      row.pair[j] = __floats2bfloat162_rn(a.x + b.x, a.y + b.y);
      values[j] = __bfloat1622float2(row.pair[j]);
      squares += values[j].x * values[j].x + values[j].y * values[j].y;
    }
    static_cast<Eight*>(norm.residual_out)[i] = row;
  }
  of_warps[threadIdx.x / 32] = sum_of_warp(squares);
  __syncthreads();
  squares = sum_of_warp(threadIdx.x % 32 < blockDim.x / 32 ? of_warps[threadIdx.x % 32] : 0);
  if (!exists) return;
  const float factor = rsqrtf(__fdividef(squares, 8.0F * atoms) + norm.epsilon);
  alignas(8) __nv_fp8x2_storage_t codes[4];
  for (int j = 0; j < 4; ++j) {
    const float2 weights = __bfloat1622float2(weight.pair[j]);
    const float2 scaled{values[j].x * factor * weights.x, values[j].y * factor * weights.y};
    row.pair[j] = __float22bfloat162_rn(scaled);
    codes[j] = __nv_cvt_float2_to_fp8x2(scaled, __NV_SATFINITE, __NV_E4M3);
  }
  if (norm.fp8 != 0) {
    static_cast<uint2*>(out)[i] = *reinterpret_cast<const uint2*>(codes);
  } else {
    static_cast<Eight*>(out)[i] = row;
  }
}

constexpr SeparateKernels kKernels{
    [](const void* in, void* out, size_t count, unsigned slabs, void* stream) {
      launch(sum_slabs, count / 4 / kThreads + 1, kThreads, stream, in, out, count / 4, slabs);
    },
    [](const void* in, void* out, size_t d0, size_t d1, size_t d2, void* stream) {
      launch(permute, d0 * d1 * d2 / 16 / kThreads + 1, kThreads, stream, in, out, d0, d1, d2 / 8);
    },
    [](const void* sums, const qr_norm& norm, void* out, size_t rows, size_t columns,
       void* stream) {
      launch(add_and_norm, rows, (columns / 8 + 31) / 32 * 32, stream, sums, norm, out,
             columns / 8);
    }};

}  // namespace

extern "C" QR_API const SeparateKernels* qr_separate_kernels() {
  // Load the kernels now: lazy loading could wait for a collective that is spinning.
  cudaFuncAttributes unused{};
  cudaFuncGetAttributes(&unused, sum_slabs);
  cudaFuncGetAttributes(&unused, permute);
  cudaFuncGetAttributes(&unused, add_and_norm);
  return &kKernels;
}

}  // namespace qr::bench
