// What the files that instantiate the exact kernels have in common.
#pragma once

#include "kernels/gpu/algorithm/entry.cuh"
#include "kernels/gpu/algorithm/one_shot.cuh"
#include "kernels/gpu/algorithm/primitives.cuh"
#include "kernels/gpu/algorithm/two_shot.cuh"
#include "kernels/gpu/host/kernels.h"
#include "kernels/gpu/protocol/ll.cuh"
#include "kernels/gpu/protocol/simple.cuh"

namespace qr::gpu {

template <class Primitives, uint32_t kWorld, class TwoShotSteps = Primitives>
const void* either_algorithm(const KernelChoice& choice) {
  return choice.algorithm == Algorithm::kOneShot ? kernel_of<OneShot<Primitives>, kWorld>()
                                                 : kernel_of<TwoShot<TwoShotSteps>, kWorld>();
}

// Calls `of_float` with f16, bf16 or f32, and else `of_sum` with the type's Sum.
template <class OfFloat, class OfSum>
const void* by_type(Dtype dtype, OfFloat of_float, OfSum of_sum) {
  switch (dtype) {
    case Dtype::kF16:
      return of_float.template operator()<F16>();
    case Dtype::kBf16:
      return of_float.template operator()<Bf16>();
    case Dtype::kF32:
      return of_float.template operator()<F32>();
    case Dtype::kF64:
      return of_sum.template operator()<FloatSum<F64>>();
    case Dtype::kI8:
      return of_sum.template operator()<IntegerSum<int8_t>>();
    case Dtype::kU8:
      return of_sum.template operator()<IntegerSum<uint8_t>>();
    case Dtype::kI32:
      return of_sum.template operator()<IntegerSum<int32_t>>();
    default:
      return of_sum.template operator()<IntegerSum<int64_t>>();
  }
}

}  // namespace qr::gpu
