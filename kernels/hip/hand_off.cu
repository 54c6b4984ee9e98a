// The rank's side of a hand-off to the daemon or the host. hipStreamWaitValue is in beta, so a
// kernel waits.
#include "intrinsics.cuh"
#include "kernels/gpu/host/vendor.h"

namespace qr::gpu::vendor {
namespace {

__global__ void hand_off(HandOffWait wait) {
  RankPage& own = reinterpret_cast<RankPage*>(wait.page + 1)[wait.rank];
  // Pairs with the host's acquire of `ready`.
  store_release(wait.ready, wait.ticket);
  // Normally the library ends this wait at the deadline, and names the late rank. `bound_ticks`
  // only matters if the rank's process is suspended and never resumed.
  const uint64_t start = clock_ticks();
  while (load_acquire(wait.done) < wait.ticket) {
    __builtin_amdgcn_s_sleep(8);
    if (clock_ticks() - start < wait.bound_ticks) continue;
    own.kernel_failure.status = Status::kTimeout;
    own.kernel_failure.reporter = wait.rank;
    // Pairs with the acquire in ControlBlock::find_record.
    store_release(&wait.page->abort_flags.kernel[wait.rank], 1);
    return;
  }
}

}  // namespace

Result<> signal_and_wait(Stream stream, HandOffWait wait) {
  void* argument = &wait;
  return check(
      hipLaunchKernel(reinterpret_cast<const void*>(&hand_off), 1, 1, &argument, 0, stream),
      "queue the hand-off to the daemon");
}

}  // namespace qr::gpu::vendor
