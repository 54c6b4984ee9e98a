#include "kernels/gpu/direct.cuh"
#include "kernels/gpu/entry.cuh"
#include "kernels/gpu/exact.cuh"
#include "kernels/gpu/one_shot.cuh"
#include "kernels/gpu/tile_link.cuh"
#include "kernels/gpu/two_shot.cuh"
#include "kernels/gpu/word_link.cuh"

namespace qr::gpu {
namespace {

// `kWidth` is 2 for the types that models use, and 1 for the rest, which halves their code.
// One-shot mostly serves two ranks, so it has more packets in flight from fewer sources.
template <class Sum, int kWidth>
const void* select(Algorithm algorithm, Form form) {
  using Codec = Exact<Sum>;
  const bool one_shot = algorithm == Algorithm::kOneShot;
  if (form == Form::kDirect) return kernel_of<Direct<Codec, Shape<2 * kWidth, 2>>>();
  if (form == Form::kWords) {
    return one_shot ? kernel_of<OneShot<Codec, WordLink, Shape<1, 2 * kWidth * kWidth>>>()
                    : kernel_of<TwoShot<Codec, WordLink, Shape<1, 2 * kWidth * kWidth>>>();
  }
  return one_shot ? kernel_of<OneShot<Codec, TileLink, Shape<2 * kWidth, 2>>>()
                  : kernel_of<TwoShot<Codec, TileLink, Shape<2, 2 * kWidth>>>();
}

}  // namespace

const void* exact_kernel(Dtype dtype, Algorithm algorithm, Form form) {
  switch (dtype) {
    case Dtype::kF16:
      return select<FloatSum<F16>, 2>(algorithm, form);
    case Dtype::kBf16:
      return select<FloatSum<Bf16>, 2>(algorithm, form);
    case Dtype::kF32:
      return select<FloatSum<F32>, 2>(algorithm, form);
    case Dtype::kF64:
      return select<FloatSum<F64>, 1>(algorithm, form);
    case Dtype::kI8:
      return select<IntegerSum<int8_t>, 1>(algorithm, form);
    case Dtype::kU8:
      return select<IntegerSum<uint8_t>, 1>(algorithm, form);
    case Dtype::kI32:
      return select<IntegerSum<int32_t>, 1>(algorithm, form);
    case Dtype::kI64:
      return select<IntegerSum<int64_t>, 1>(algorithm, form);
  }
  return nullptr;
}

}  // namespace qr::gpu
