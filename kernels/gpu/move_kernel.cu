#include "kernels/gpu/span.cuh"

namespace qr::gpu {
namespace {

constexpr int kPackets = kMoveBlockBytes / (kThreads * kAtomBytes);

QR_DEVICE bool daemon_finished(const MoveArgs& args) {
  // Pairs with the executor's release of `done`.
  const bool finished = threadIdx.x != 0 || (load_acquire(args.done) & ~kReleased) >= args.ticket;
  return __syncthreads_and(finished) != 0;
}

QR_KERNEL(kThreads) void move(QR_KERNEL_ARGUMENT MoveArgs args) {
  if (args.copy_of_done != nullptr) {
    if (threadIdx.x == 0) *args.copy_of_done = load_acquire(args.done);
    return;
  }
  const bool copies = (args.done == nullptr || daemon_finished(args)) && args.from != nullptr;
  const uint64_t stride = uint64_t{gridDim.x} * kMoveBlockBytes;
  for (uint64_t at = uint64_t{blockIdx.x} * kMoveBlockBytes; at < args.size_bytes; at += stride) {
    const uint64_t rest = args.size_bytes - at;
    const uint32_t size = rest < kMoveBlockBytes ? static_cast<uint32_t>(rest) : kMoveBlockBytes;
    const Span<Sharing::kBuffer> to(args.to + at, size);
    if (!copies) {
      if (args.pattern != 0) to.fill(args.pattern);
    } else if (args.from != args.to) {
      Packet<1> packets[kPackets];
      Span<Sharing::kBuffer>(const_cast<std::byte*>(args.from) + at, size)
          .load(threadIdx.x, packets);
      to.store(threadIdx.x, packets);
    }
  }
}

}  // namespace

const void* move_kernel() { return reinterpret_cast<const void*>(&move); }

}  // namespace qr::gpu
