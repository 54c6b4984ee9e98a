// Gives the host the addresses of the collectives' kernels, to launch them by.
#pragma once

#include "kernels/select/kernel_table.h"

namespace qr::gpu {

// By KernelId.
using KernelAddresses = std::array<const void*, kKernels.size()>;

// Fills in the rows of one source file, which instantiates this.
template <KernelFile kFile>
void add_kernels(KernelAddresses& addresses);

const void* gate_address();
const void* column_scales_address();

}  // namespace qr::gpu
