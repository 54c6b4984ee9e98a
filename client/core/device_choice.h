#pragma once

#include "client/core/settings.h"
#include "kernels/api/plugin.h"

namespace qr::client {

struct ChosenDevice {
  BackendKind backend = BackendKind::kCpu;
  int ordinal = -1;
  std::unique_ptr<RankGpu> gpu{};  // null on the CPU
};

// The device that the settings name; else the thread's current GPU; else the CPU.
Result<ChosenDevice> open_device(const Settings& settings);

// The GPU that holds some memory.
struct Home {
  const Plugin* plugin;
  int ordinal;
};

// Empty for host memory. Cheap enough to use in every call, and never loads a driver.
std::optional<Home> home_of(const void* memory);

// Whether home_of() could find any.
bool has_gpu_driver();

}  // namespace qr::client
