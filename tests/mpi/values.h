// A vector that may lie on a GPU, or in memory from MPI_Alloc_mem.
#pragma once

#include <mpi.h>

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

  void move_to_alloc_mem() {
    void* memory = nullptr;
    MPI_Alloc_mem(static_cast<MPI_Aint>(size_bytes()), MPI_INFO_NULL, static_cast<void*>(&memory));
    mpis_.reset(std::memcpy(memory, host_.data(), size_bytes()), MPI_Free_mem);
  }

  T* data() { return static_cast<T*>(gpu_ ? gpu_.get() : mpis_ ? mpis_.get() : host_.data()); }

  const std::vector<T>& read() {
#ifdef WITH_CUDA
    if (gpu_) cudaMemcpy(host_.data(), gpu_.get(), size_bytes(), cudaMemcpyDeviceToHost);
#endif
    if (mpis_) std::memcpy(host_.data(), mpis_.get(), size_bytes());
    return host_;
  }

 private:
  size_t size_bytes() const { return host_.size() * sizeof(T); }

  std::vector<T> host_;
  std::shared_ptr<void> gpu_;
  std::shared_ptr<void> mpis_;
};
