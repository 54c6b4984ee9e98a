// The kernel around every algorithm. It saves the counters, or after a failure poisons the output.
#pragma once

#include "kernels/codec/minifloat.h"
#include "kernels/gpu/device/rows.cuh"
#include "kernels/gpu/protocol/context.cuh"
#include "kernels/gpu/protocol/tiles.cuh"

namespace qr::gpu {

// A replayed graph cannot check a status, so a failed call must leave NaN and not stale numbers.
QR_COLD void poison_output(const KernelArgs& args) {
  const CallView& call = args.call;
  std::byte* out = call.buffers[rank_of_this_block(args.group)].out;
  if (call.nan_pattern == 0 || out == nullptr) return;
  if (call.route.protocol == Protocol::kZeroCopy) out += call.handshake[kOutOffsetWord];
  const Norm& norm = call.epilogue.norm;
  QR_NO_UNROLL
  for (uint32_t round = 0; round < call.route.tiles_of(this_block()); ++round) {
    const Tile tile = Tile::undivided(call, round);
    QR_NO_UNROLL
    for (uint32_t share = 0; share < call.epilogue.layout.shares; ++share) {
      const Extent extent = call.is_unequal ? call.out_extents[share] : Extent{0, call.size_bytes};
      Rows(call.epilogue.layout, out + extent.offset, tile.offset())
          .fill(share, tile.bytes_before(extent.size_bytes), call.nan_pattern);
    }
    if (!norm.exists()) continue;
    const uint32_t shift = norm.is_fp8 ? size_of(call.dtype) / 2 : 0;
    Rows({}, norm.out, tile.offset() >> shift)
        .fill(0, tile.size_bytes() >> shift, norm.is_fp8 ? kE4m3Nans : call.nan_pattern);
  }
}

// A `kWorld` of 0 serves any number of ranks.
template <class Algorithm, uint32_t kWorld>
QR_KERNEL(kThreads* kMaxPackedBlocks)
void collective(QR_KERNEL_ARGUMENT(KernelArgs) args) {
  if (this_block() >= args.call.route.blocks) return;
  await_previous_kernel();
  Context context(args, kWorld != 0 ? kWorld : args.group.world,
                  Algorithm::kIsAlwaysInline || args.group.state != nullptr);
  Algorithm::run(context);
  if (context.sync_ok()) {
    context.save_counters();
  } else {
    poison_output(args);
  }
}

}  // namespace qr::gpu
