#include "kernels/gpu/algorithm/instantiate.cuh"

template void qr::gpu::add_kernels<qr::KernelFile::kStreamed>(KernelAddresses&);
