#pragma once

#include <cuda.h>

#include "proto/base/result.h"

namespace qr::gpu::vendor {

// Like gpu::check(), for calls to the driver API.
Result<> check_driver(CUresult code, const char* action);

}  // namespace qr::gpu::vendor
