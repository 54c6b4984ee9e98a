#include "kernels/gpu/entry.cuh"
#include "kernels/gpu/lossy_steps.cuh"
#include "kernels/gpu/one_shot.cuh"
#include "kernels/gpu/two_shot.cuh"

namespace qr::gpu {
namespace {

template <class Steps>
const void* select(Algorithm algorithm) {
  return algorithm == Algorithm::kOneShot ? kernel_of<OneShot<Steps>>()
                                          : kernel_of<TwoShot<Steps>>();
}

}  // namespace

const void* lossy_kernel(Dtype dtype, Algorithm algorithm) {
  return dtype == Dtype::kF32 ? select<LossySteps<4>>(algorithm) : select<LossySteps<2>>(algorithm);
}

}  // namespace qr::gpu
