// NVIDIA's management library, which comes with the driver and is loaded when first needed.
#pragma once

#include <string>

#include "proto/base/result.h"

namespace qr::gpu {

// Whether NVLink joins the GPUs at these PCI addresses, directly or through a switch.
Result<bool> has_nvlink(const std::string& address, const std::string& other,
                        const char* library = "libnvidia-ml.so.1");

}  // namespace qr::gpu
