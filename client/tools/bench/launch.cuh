// Launches a kernel of one argument, on either vendor's GPU or on the simulator.
#pragma once

#include "client/tools/bench/platform.h"
#include "intrinsics.cuh"
#include "runtime.h"

namespace qr::bench {

inline QR_GPU(Stream_t) native(Stream stream) { return static_cast<QR_GPU(Stream_t)>(stream); }

// Platform::synchronize() finds a launch's error.
template <auto kKernel, class Args>
void launch(unsigned blocks, unsigned threads, Args args, Stream stream) {
#ifdef QR_SIMULATED
  (void)sim::launch(reinterpret_cast<const void*>(kKernel), blocks, threads, &args, sizeof args, 0,
                    native(stream));
#else
  void* argument = &args;
  (void)QR_GPU(LaunchKernel)(reinterpret_cast<const void*>(kKernel), blocks, threads, &argument, 0,
                             native(stream));
#endif
}

}  // namespace qr::bench
