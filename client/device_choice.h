#pragma once

#include "client/settings.h"
#include "kernels/backend.h"

namespace qr::client {

struct ChosenDevice {
  BackendKind backend;
  std::unique_ptr<Device> device;
};

// The device that the settings name; else the thread's current GPU; else the CPU.
Result<ChosenDevice> open_device(const Settings& settings);

}  // namespace qr::client
