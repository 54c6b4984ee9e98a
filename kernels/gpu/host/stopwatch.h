#pragma once

#include "kernels/api/stopwatch.h"
#include "kernels/gpu/host/gpu.h"

namespace qr::gpu {

std::unique_ptr<Stopwatch> make_stopwatch(std::shared_ptr<Gpu> gpu);

}  // namespace qr::gpu
