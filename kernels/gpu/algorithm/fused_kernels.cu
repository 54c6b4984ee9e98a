#include "kernels/gpu/algorithm/select.cuh"
#include "kernels/gpu/fusion/norm_epilogues.cuh"
#include "kernels/gpu/fusion/slabs.cuh"

namespace qr::gpu {
namespace {

template <class Float, uint32_t kWorld>
const void* select(const KernelChoice& choice) {
  using Sum = FloatSum<Float, true>;
  using Words = Shape<1, kWorld>;
  const bool in_words = choice.protocol == Protocol::kLl;
  if (choice.fusion == Fusion::kSlabs && in_words) {
    return either_algorithm<Primitives<Sum, LlProtocol, Words, SlabInput<Float>>, kWorld,
                            Primitives<Sum, LlProtocol, Words, SummedTile<Float>>>(choice);
  }
  if (choice.fusion == Fusion::kSlabs) {
    return either_algorithm<
        Primitives<Sum, SimpleProtocol, Shape<2, kWorld == 2 ? 2 : 4>, SlabInput<Float>>, kWorld>(
        choice);
  }
  if (in_words) {
    return either_algorithm<Primitives<Sum, LlProtocol, Words, Dense, ChunkNorm<Float>>, kWorld,
                            Primitives<Sum, LlProtocol, Words, Dense, SpreadNorm<Float>>>(choice);
  }
  using WholeTile = Shape<kNormRowChunks * kChunkLanes / kThreads / kWorld, kWorld>;
  using SmallTile = Shape<kSmallTileBytes / kAtomBytes / kThreads, 2>;
  return either_algorithm<Primitives<Sum, SimpleProtocol, SmallTile, Dense, TileNorm<Float>>,
                          kWorld,
                          Primitives<Sum, SimpleProtocol, WholeTile, Dense, TileNorm<Float>>>(
      choice);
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
