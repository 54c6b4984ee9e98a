#include "kernels/gpu/entry.cuh"
#include "kernels/gpu/lossy.cuh"
#include "kernels/gpu/one_shot.cuh"
#include "kernels/gpu/tile_link.cuh"
#include "kernels/gpu/two_shot.cuh"

namespace qr::gpu {
namespace {

template <class Codec>
const void* select(Algorithm algorithm) {
  return algorithm == Algorithm::kOneShot ? kernel_of<OneShot<Codec, TileLink, Shape<1, 2>>>()
                                          : kernel_of<TwoShot<Codec, TileLink, Shape<1, 2>>>();
}

template <class Float>
const void* select(Codec codec, Algorithm algorithm) {
  if (codec == Codec::kQ8) return select<Lossy<Float, 8>>(algorithm);
  if (codec == Codec::kQ6) return select<Lossy<Float, 6>>(algorithm);
  return codec == Codec::kQ4 ? select<Lossy<Float, 4>>(algorithm) : nullptr;
}

}  // namespace

const void* lossy_kernel(Dtype dtype, Codec codec, Algorithm algorithm) {
  if (dtype == Dtype::kF16) return select<F16>(codec, algorithm);
  if (dtype == Dtype::kBf16) return select<Bf16>(codec, algorithm);
  return dtype == Dtype::kF32 ? select<F32>(codec, algorithm) : nullptr;
}

}  // namespace qr::gpu
