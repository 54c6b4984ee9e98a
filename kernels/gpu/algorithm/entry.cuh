// The kernel around every algorithm: it opens the channel, and closes it or poisons the output.
#pragma once

#include "kernels/codec/minifloat.h"
#include "kernels/gpu/channel/channel.cuh"
#include "kernels/gpu/device/rows.cuh"
#include "kernels/gpu/protocol/tiles.cuh"

namespace qr::gpu {

// A replayed graph does not look at the status, so it must not find stale numbers.
QR_COLD void poison_output(const KernelArgs& args) {
  std::byte* out = args.out[rank_of_this_block(args)];
  if (args.nan_pattern == 0 || out == nullptr) return;
  if (args.route.protocol == Protocol::kZeroCopy) out += args.handshake[kOutOffsetWord];
  const Norm& norm = args.ends.norm;
  QR_NO_UNROLL
  for (uint32_t round = 0; round < args.route.tiles_of(this_block()); ++round) {
    const Tile tile = Tile::undivided(args, round);
    QR_NO_UNROLL
    for (uint32_t share = 0; share < args.ends.out.shares; ++share) {
      const Extent extent = args.is_unequal ? args.out_extents[share] : Extent{0, args.size_bytes};
      Rows(args.ends.out, out + extent.offset, tile.offset())
          .fill(share, tile.bytes_before(extent.size_bytes), args.nan_pattern);
    }
    if (norm.out == nullptr) continue;
    const uint32_t shift = norm.is_fp8 ? size_of(args.dtype) / 2 : 0;
    Rows({}, norm.out, tile.offset() >> shift)
        .fill(0, tile.size_bytes() >> shift, norm.is_fp8 ? kE4m3Nans : args.nan_pattern);
  }
}

// A `kWorld` of 0 serves any number of ranks.
template <class Algorithm, uint32_t kWorld>
QR_KERNEL(kThreads* kMaxPackedBlocks)
void collective(QR_KERNEL_ARGUMENT(KernelArgs) args) {
  await_previous_kernel();
  if (this_block() >= args.route.blocks) return;
  Channel channel(args, kWorld != 0 ? kWorld : args.rule.world);
  Algorithm::run(channel);
  if (channel.agree()) {
    channel.close();
  } else {
    poison_output(args);
  }
}

template <class Algorithm, uint32_t kWorld = 0>
const void* kernel_of() {
  return reinterpret_cast<const void*>(&collective<Algorithm, kWorld>);
}

}  // namespace qr::gpu
