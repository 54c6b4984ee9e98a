#include "kernels/gpu/direct.cuh"
#include "kernels/gpu/entry.cuh"
#include "kernels/gpu/exact.cuh"
#include "kernels/gpu/one_shot.cuh"
#include "kernels/gpu/steps.cuh"
#include "kernels/gpu/tile_link.cuh"
#include "kernels/gpu/two_shot.cuh"
#include "kernels/gpu/word_link.cuh"

namespace qr::gpu {
namespace {

template <class Sum, uint32_t kWorld, class Tiles, int kWordSources, class InPlace = Tiles>
const void* select(Algorithm algorithm, Form form) {
  using Words = Shape<1, kWordSources>;
  const bool one_shot = algorithm == Algorithm::kOneShot;
  if (form == Form::kDirect) return kernel_of<Direct<Sum, InPlace>, kWorld>();
  if (form == Form::kWords) {
    return one_shot ? kernel_of<OneShot<Steps<Sum, WordLink, Words>>, kWorld>()
                    : kernel_of<TwoShot<Steps<Sum, WordLink, Words>>, kWorld>();
  }
  return one_shot ? kernel_of<OneShot<Steps<Sum, TileLink, Tiles>>, kWorld>()
                  : kernel_of<TwoShot<Steps<Sum, TileLink, Tiles>>, kWorld>();
}

template <class Sum>
const void* select_general(Algorithm algorithm, Form form) {
  return select<Sum, 0, Shape<2, 2>, 2>(algorithm, form);
}

// What models mostly ask for gets kernels of its own, which are short and keep more in flight.
template <class Float>
const void* select_float(Rule rule, Algorithm algorithm, Form form) {
  using Sum = FloatSum<Float, true>;
  if (!is_plain_sum(rule)) return select_general<FloatSum<Float>>(algorithm, form);
  if (rule.world == 2) return select<Sum, 2, Shape<4, 2>, 2>(algorithm, form);
  if (rule.world == 4) return select<Sum, 4, Shape<2, 4>, 4, Shape<4, 2>>(algorithm, form);
  if (rule.world == 8) return select<Sum, 8, Shape<1, 8>, 8>(algorithm, form);
  return select<Sum, 0, Shape<2, 4>, 4>(algorithm, form);
}

}  // namespace

const void* exact_kernel(Dtype dtype, Rule rule, Algorithm algorithm, Form form) {
  switch (dtype) {
    case Dtype::kF16:
      return select_float<F16>(rule, algorithm, form);
    case Dtype::kBf16:
      return select_float<Bf16>(rule, algorithm, form);
    case Dtype::kF32:
      return select_float<F32>(rule, algorithm, form);
    case Dtype::kF64:
      return select_general<FloatSum<F64>>(algorithm, form);
    case Dtype::kI8:
      return select_general<IntegerSum<int8_t>>(algorithm, form);
    case Dtype::kU8:
      return select_general<IntegerSum<uint8_t>>(algorithm, form);
    case Dtype::kI32:
      return select_general<IntegerSum<int32_t>>(algorithm, form);
    case Dtype::kI64:
      return select_general<IntegerSum<int64_t>>(algorithm, form);
  }
  return nullptr;
}

}  // namespace qr::gpu
