// Averages bf16 values over the ranks, on GPUs, with 8 bits a value on the wire:
//
//   qreduce run -- sh -c 'qreduce-example-cuda 0 2 & qreduce-example-cuda 1 2; wait'
#include <cuda_bf16.h>
#include <cuda_runtime.h>

#include <cstdio>
#include <string>

#include "qreduce.hpp"

namespace {

constexpr int kCount = 1 << 20;

__global__ void fill(__nv_bfloat16* values, float value) {
  values[blockIdx.x * blockDim.x + threadIdx.x] = __float2bfloat16(value);
}

void check_cuda(cudaError_t code) {
  if (code != cudaSuccess) throw std::runtime_error(cudaGetErrorString(code));
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw std::runtime_error("usage: qreduce-example-cuda RANK WORLD");
  const int rank = std::stoi(argv[1]);
  int gpus = 0;
  check_cuda(cudaGetDeviceCount(&gpus));
  check_cuda(cudaSetDevice(rank % gpus));  // the communicator takes the current GPU
  cudaStream_t stream = nullptr;
  check_cuda(cudaStreamCreate(&stream));

  const qreduce::Communicator comm("example", rank, std::stoi(argv[2]));
  // Memory from cudaMalloc would do as well.
  const qreduce::Buffer buffer = comm.allocate(kCount * sizeof(__nv_bfloat16));
  auto* values = buffer.data<__nv_bfloat16>();

  fill<<<kCount / 256, 256, 0, stream>>>(values, static_cast<float>(rank + 1));
  comm.all_reduce(values, values, kCount, QR_BF16, QR_AVG, QR_CODEC_Q8, stream);
  __nv_bfloat16 first;
  check_cuda(cudaMemcpyAsync(&first, values, sizeof first, cudaMemcpyDeviceToHost, stream));
  check_cuda(cudaStreamSynchronize(stream));
  comm.throw_if_failed();

  std::printf("rank %d: the average is %g\n", rank, __bfloat162float(first));
  return 0;
} catch (const std::exception& failure) {
  (void)std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
