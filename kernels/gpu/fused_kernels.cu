#include "kernels/gpu/norm_ends.cuh"
#include "kernels/gpu/select.cuh"
#include "kernels/gpu/slabs.cuh"

namespace qr::gpu {
namespace {

template <class Float, uint32_t kWorld>
const void* select(const KernelChoice& choice) {
  using Sum = FloatSum<Float, true>;
  using Words = Shape<1, kWorld>;
  using Tiles = std::conditional_t<kWorld == 2, Shape<4, 2>, Shape<2, 4>>;
  using SlabTiles = Shape<2, Tiles::kSources>;
  const bool in_words = choice.form == Form::kWords;
  if (choice.fusion == Fusion::kSlabs) {
    return in_words
               ? either_algorithm<Steps<Sum, WordLink, Words, SummedTile<Float>>, kWorld>(choice)
               : either_algorithm<Steps<Sum, TileLink, SlabTiles, SlabInput<Float>>, kWorld>(
                     choice);
  }
  if (!in_words)
    return either_algorithm<Steps<Sum, TileLink, Tiles, Dense, TileNorm<Float>>, kWorld>(choice);
  return either_algorithm<Steps<Sum, WordLink, Words, Dense, ChunkNorm<Float>>, kWorld,
                          Steps<Sum, WordLink, Words, Dense, TileNorm<Float>>>(choice);
}

template <class Float>
const void* select_world(const KernelChoice& choice) {
  if (choice.rule.world == 2) return select<Float, 2>(choice);
  if (choice.rule.world == 4) return select<Float, 4>(choice);
  return choice.rule.world == 8 ? select<Float, 8>(choice) : nullptr;
}

}  // namespace

const void* fused_kernel(const KernelChoice& choice) {
  if (choice.collective != Collective::kAllReduce || choice.dtype > Dtype::kBf16) return nullptr;
  return choice.dtype == Dtype::kF16 ? select_world<F16>(choice) : select_world<Bf16>(choice);
}

}  // namespace qr::gpu
