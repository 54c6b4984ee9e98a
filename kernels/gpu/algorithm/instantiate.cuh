// Turns a row of the kernel table into a kernel.
#pragma once

#include <tuple>
#include <utility>

#include "kernels/gpu/algorithm/entry.cuh"
#include "kernels/gpu/algorithm/kernel_addresses.h"
#include "kernels/gpu/algorithm/lossy_algorithm.cuh"
#include "kernels/gpu/algorithm/primitives.cuh"
#include "kernels/gpu/algorithm/staged.cuh"
#include "kernels/gpu/algorithm/streamed.cuh"
#include "kernels/gpu/algorithm/zero_copy.cuh"
#include "kernels/gpu/fusion/norm_epilogues.cuh"
#include "kernels/gpu/fusion/slabs.cuh"
#include "kernels/gpu/protocol/ll.cuh"
#include "kernels/gpu/protocol/simple.cuh"

namespace qr::gpu {

// The type at the position of an enumeration's value. A missing one does not compile.
template <auto kValue, class... Types>
using Pick = std::tuple_element_t<static_cast<size_t>(kValue), std::tuple<Types...>>;

template <Dtype kDtype, bool kOnlyPlainSums>
using SumOf = Pick<kDtype, FloatSum<F16, kOnlyPlainSums>, FloatSum<Bf16, kOnlyPlainSums>,
                   FloatSum<F32, kOnlyPlainSums>, FloatSum<F64>, IntegerSum<int8_t>,
                   IntegerSum<uint8_t>, IntegerSum<int32_t>, IntegerSum<int64_t>>;

template <TileIoKind kKind, bool kIsPrologue, class Float>
using TileIoOf =
    Pick<kKind, Dense, Sharded<kIsPrologue>, Uneven<kIsPrologue>, Any, SlabInput<Float>,
         SummedTile<Float>, TileNorm<Float>, SpreadNorm<Float>, ChunkNorm<Float>>;

template <uint32_t kNumber>
struct KernelOfRow {
  static constexpr KernelRow kRow = kKernels[kNumber];
  static constexpr Collective kCollective = kRow.collectives.first();
  static constexpr Dtype kDtype = kRow.dtypes.first();
  static constexpr uint32_t kWorld = kRow.worlds.is_single() ? kRow.worlds.first() : 0;

  using Float = std::conditional_t<kDtype == Dtype::kF16, F16, Bf16>;
  // Under LL a rank sends to itself too.
  static constexpr bool kHasOnePeer = kRow.protocol != Protocol::kLl && kRow.worlds.is_below(3);
  using RowShape = Shape<kRow.packets, kRow.sources, kHasOnePeer>;
  using Copy = std::conditional_t<kCollective == Collective::kBroadcast, RootsValue, void>;
  using Sum = std::conditional_t<reduces(kCollective), SumOf<kDtype, kRow.only_plain_sums>, Copy>;
  using Staged = Primitives<Sum,
                            std::conditional_t<kRow.protocol == Protocol::kLl, LlProtocol,
                                               SimpleProtocol<!kRow.only_pulls>>,
                            RowShape, TileIoOf<kRow.prologue, true, Float>,
                            TileIoOf<kRow.epilogue, false, Float>>;
  static constexpr Exchange kExchange =
      scatters(kCollective) ? Exchange::kShares : Exchange::kInputs;

  static const void* address() {
    if constexpr (is_lossy(kRow.codec)) {
      return address_of<LossyAlgorithm<kRow.codec, size_of(kDtype), kRow.is_refined>>();
    } else if constexpr (kRow.protocol == Protocol::kZeroCopy) {
      return address_of<ZeroCopy<Sum, RowShape, kRow.streams>>();
    } else if constexpr (kRow.streams) {
      return address_of<Streamed<std::conditional_t<reduces(kCollective), Sum, RootsValue>>>();
    } else if constexpr (kRow.algorithms.first() == Algorithm::kTwoShot) {
      return address_of<TwoShot<Staged>>();
    } else {
      return address_of<OneShot<Staged, kExchange, !gathers(kCollective)>>();
    }
  }

 private:
  template <class AlgorithmType>
  static const void* address_of() {
    constexpr bool kIsShort =
        kRow.protocol == Protocol::kLl && kWorld != 0 && kRow.file == KernelFile::kExact;
    return reinterpret_cast<const void*>(&collective<AlgorithmType, kWorld, kIsShort>);
  }
};

template <KernelFile kFile, uint32_t kNumber>
void add_kernel(KernelAddresses& addresses) {
  if constexpr (kKernels[kNumber].file == kFile)
    addresses[kNumber] = KernelOfRow<kNumber>::address();
}

template <KernelFile kFile, uint32_t... kNumbers>
void add_kernels(KernelAddresses& addresses, std::integer_sequence<uint32_t, kNumbers...>) {
  (add_kernel<kFile, kNumbers>(addresses), ...);
}

template <KernelFile kFile>
void add_kernels(KernelAddresses& addresses) {
  add_kernels<kFile>(addresses, std::make_integer_sequence<uint32_t, kKernels.size()>());
}

}  // namespace qr::gpu
