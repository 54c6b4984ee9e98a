// The kernel around every algorithm: it opens the channel, and closes it or poisons the output.
#pragma once

#include "kernels/gpu/channel.cuh"
#include "kernels/gpu/tiles.cuh"

namespace qr::gpu {

// A replayed graph does not look at the status, so it must not find stale numbers.
QR_DEVICE void poison_output(const Channel& channel) {
  const KernelArgs& args = channel.args;
  if (args.nan_pattern == 0) return;
  const uint64_t offset = args.route.form == Form::kDirect ? args.greeting[kOutOffsetWord] : 0;
  QR_NO_UNROLL
  for (uint32_t round = 0; round < args.route.tiles_of(blockIdx.x); ++round) {
    Tile(args, round).whole(args.out[channel.rank] + offset).fill(args.nan_pattern);
  }
}

template <class Algorithm>
QR_KERNEL(kThreads, kBlocksPerMultiprocessor)
void collective(QR_KERNEL_ARGUMENT KernelArgs args) {
  await_previous_kernel();
  Channel channel(args);
  Algorithm::run(channel);
  if (channel.agree()) {
    channel.close();
  } else {
    poison_output(channel);
  }
}

template <class Algorithm>
const void* kernel_of() {
  return reinterpret_cast<const void*>(&collective<Algorithm>);
}

}  // namespace qr::gpu
