// The kernel around every algorithm: it opens the channel, and closes it or poisons the output.
#pragma once

#include "kernels/gpu/channel.cuh"
#include "kernels/gpu/tiles.cuh"

namespace qr::gpu {

// A replayed graph does not look at the status, so it must not find stale numbers.
QR_COLD void poison_output(const KernelArgs& args) {
  if (args.nan_pattern == 0) return;
  const uint64_t offset = args.route.form == Form::kDirect ? args.greeting[kOutOffsetWord] : 0;
  QR_NO_UNROLL
  for (uint32_t round = 0; round < args.route.tiles_of(this_block()); ++round) {
    Tile(args, round).whole(args.out[rank_of_this_block(args)] + offset).fill(args.nan_pattern);
  }
}

// A `kWorld` of 0 serves any number of ranks.
template <class Algorithm, uint32_t kWorld>
QR_KERNEL(kThreads* kMaxPackedBlocks)
void collective(QR_KERNEL_ARGUMENT KernelArgs args) {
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
