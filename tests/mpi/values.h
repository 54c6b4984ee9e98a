// A vector that may lie on a GPU.
#pragma once

#include <cstring>
#include <memory>
#include <vector>

#ifdef WITH_CUDA
#include <cuda_runtime_api.h>
#endif

inline bool select_gpu([[maybe_unused]] int rank) {
#ifdef WITH_CUDA
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess && count > 0 &&
         cudaSetDevice(rank % count) == cudaSuccess;
#else
  return false;
#endif
}

template <class T>
class Values {
 public:
  Values(std::vector<T> values, [[maybe_unused]] bool on_gpu) : host_(std::move(values)) {
#ifdef WITH_CUDA
    void* memory = nullptr;
    if (!on_gpu || cudaMalloc(&memory, size_bytes() + 1) != cudaSuccess) return;
    gpu_.reset(memory, cudaFree);
    cudaMemcpy(memory, host_.data(), size_bytes(), cudaMemcpyHostToDevice);
    cudaDeviceSynchronize();
#endif
  }

  T* data() { return gpu_ ? static_cast<T*>(gpu_.get()) : host_.data(); }

  const std::vector<T>& read() {
#ifdef WITH_CUDA
    if (gpu_) cudaMemcpy(host_.data(), gpu_.get(), size_bytes(), cudaMemcpyDeviceToHost);
#endif
    return host_;
  }

 private:
  size_t size_bytes() const { return host_.size() * sizeof(T); }

  std::vector<T> host_;
  std::shared_ptr<void> gpu_;
};
