// Signals and waits between a block and all of its peers. Thread r works the channel to rank r.
#pragma once

#include "kernels/gpu/protocol/handshake.cuh"

namespace qr::gpu {

class StepFlags {
 public:
  QR_DEVICE explicit StepFlags(Context& context)
      : context_(context), step_(context.is_inline && has_peer() ? peer().last_signalled() : 0) {}

  // Every thread must call. Says that the whole block has finished a step's reads and writes.
  QR_DEVICE void signal() {
    finish_own_accesses();
    sync_block();
    if (context_.ok && has_peer()) peer().signal(++step_);
  }

  // Until each peer has signalled as many steps as this block. A barrier must follow.
  QR_DEVICE void wait(bool may_park) const {
    if (has_peer()) peer().wait(context_, step_, ByHandshake::of(context_, may_park));
  }

  // Takes back the last signal.
  QR_DEVICE void withdraw() const {
    if (has_peer()) peer().withdraw(step_);
  }

 private:
  QR_DEVICE bool has_peer() const {
    return threadIdx.x < context_.world && threadIdx.x != context_.rank;
  }
  QR_DEVICE PeerChannel peer() const { return context_.channel(threadIdx.x); }

  Context& context_;
  uint64_t step_;
};

}  // namespace qr::gpu
