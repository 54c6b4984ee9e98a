#pragma once

#include <cuda.h>

#include "proto/base/result.h"

namespace qr::gpu::vendor {

// As gpu::check, for the driver's own calls.
Result<> check_driver(CUresult code, const char* action);

}  // namespace qr::gpu::vendor
