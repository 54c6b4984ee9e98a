#pragma once

#include "client/core/settings.h"
#include "kernels/api/backend.h"

namespace qr::client {

struct ChosenDevice {
  BackendKind backend;
  int ordinal;  // -1 on the CPU
  std::unique_ptr<Device> device;
};

// The device that the settings name; else the thread's current GPU; else the CPU.
Result<ChosenDevice> open_device(const Settings& settings);

struct Home {
  Backend* backend;
  int ordinal;  // -1 on the CPU
};

// Quick enough to ask in every call. It loads no driver.
Home home_of(const void* memory);

}  // namespace qr::client
