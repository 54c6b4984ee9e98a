// The gate: one block that waits for the peers ahead of a wide kernel, whose blocks then do not
// hold their multiprocessors in vain. Each rank decides for itself whether to launch it.
//
// It exchanges the signatures of block 0's handshake, which a peer without a gate sends too. It
// leaves the offset words to the call's own kernel, so a whole handshake still means that it has
// started.
#include "kernels/gpu/algorithm/kernel_addresses.h"
#include "kernels/gpu/protocol/handshake.cuh"

namespace qr::gpu {
namespace {

QR_KERNEL(kThreads) void gate(QR_KERNEL_ARGUMENT(KernelArgs) args) {
  await_previous_kernel();
  Context context(args, {0}, args.group.world, true);
  if (HandshakeWord::of_this_thread().word >= kComparedWords) return;
  // A peer's copy engines may read this rank's input as soon as that peer's gate has opened.
  if (args.call.route.protocol == Protocol::kZeroCopy &&
      args.call.collective == Collective::kAllGather) {
    send_handshake<true>(context);
    await_handshake<true>(context, false);
  } else {
    send_handshake(context);
    await_handshake<false>(context, false);
  }
}

}  // namespace

const void* gate_address() { return reinterpret_cast<const void*>(&gate); }

}  // namespace qr::gpu
