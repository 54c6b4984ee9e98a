// A vector that may lie on a GPU, or in memory from MPI_Alloc_mem.
#pragma once

#include <mpi.h>

#include <cstring>
#include <memory>
#include <vector>

#ifdef WITH_CUDA
#include <cuda_runtime_api.h>
#define GPU(name) cuda##name
#elif defined(WITH_SIMULATOR)
#include "tests/simulator/device/api.h"
#define GPU(name) sim##name
#endif

inline bool select_gpu([[maybe_unused]] int rank) {
#ifdef GPU
  int count = 0;
  return GPU(GetDeviceCount)(&count) == GPU(Success) && count > 0 &&
         GPU(SetDevice)(rank % count) == GPU(Success);
#else
  return false;
#endif
}

template <class T>
class Values {
 public:
  Values(std::vector<T> values, [[maybe_unused]] bool on_gpu) : host_(std::move(values)) {
#ifdef GPU
    void* memory = nullptr;
    if (!on_gpu || GPU(Malloc)(&memory, size_bytes() + 1) != GPU(Success)) return;
    gpu_.reset(memory, GPU(Free));
    copy(memory, host_.data());
#endif
  }

  void move_to_alloc_mem() {
    void* memory = nullptr;
    MPI_Alloc_mem(static_cast<MPI_Aint>(size_bytes()), MPI_INFO_NULL, static_cast<void*>(&memory));
    mpis_.reset(std::memcpy(memory, host_.data(), size_bytes()), MPI_Free_mem);
  }

  T* data() { return static_cast<T*>(gpu_ ? gpu_.get() : mpis_ ? mpis_.get() : host_.data()); }

  const std::vector<T>& read() {
#ifdef GPU
    if (gpu_) copy(host_.data(), gpu_.get());
#endif
    if (mpis_) std::memcpy(host_.data(), mpis_.get(), size_bytes());
    return host_;
  }

 private:
  size_t size_bytes() const { return host_.size() * sizeof(T); }

#ifdef GPU
  void copy(void* to, const void* from) const {
    GPU(MemcpyAsync)(to, from, size_bytes(), GPU(MemcpyDefault), nullptr);
    GPU(DeviceSynchronize)();
  }
#endif

  std::vector<T> host_;
  std::shared_ptr<void> gpu_;
  std::shared_ptr<void> mpis_;
};
