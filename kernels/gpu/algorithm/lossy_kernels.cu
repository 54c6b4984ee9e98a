#include "kernels/gpu/algorithm/entry.cuh"
#include "kernels/gpu/algorithm/lossy_algorithm.cuh"
#include "kernels/gpu/host/kernels.h"

namespace qr::gpu {
namespace {

template <Codec kCodec>
const void* select(Dtype dtype) {
  return dtype == Dtype::kF32 ? kernel_of<LossyAlgorithm<kCodec, 4>>()
                              : kernel_of<LossyAlgorithm<kCodec, 2>>();
}

}  // namespace

const void* lossy_kernel(Dtype dtype, Codec codec) {
  switch (codec) {
    case Codec::kQ8:
      return select<Codec::kQ8>(dtype);
    case Codec::kQ6:
      return select<Codec::kQ6>(dtype);
    case Codec::kQ4:
      return select<Codec::kQ4>(dtype);
    case Codec::kQ3:
      return select<Codec::kQ3>(dtype);
    case Codec::kFp8:
      return select<Codec::kFp8>(dtype);
    default:
      return select<Codec::kFp6>(dtype);
  }
}

}  // namespace qr::gpu
