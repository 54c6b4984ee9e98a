#include "client/tools/bench/launch.cuh"
#include "kernels/gpu/channel/peer_channel.cuh"
#include "tests/channel/transfer.h"

namespace qr::gpu {
namespace {

using test::kTransferSlotBytes;
using test::kTransferThreads;

constexpr uint32_t kSlotAtoms = kTransferSlotBytes / kAtomBytes - 1;

__global__ __launch_bounds__(kTransferThreads) void transfer(QR_KERNEL_ARGUMENT(test::Transfer)
                                                                 args) {
  const uint32_t rank = rank_of_this_block(args.group);
  const PeerChannel peer(args.group, this_block(), rank, args.peer);
  const PeerChannel own(args.group, this_block(), rank, rank);
  Waiter waiter{!has_failed(args.group)};
  uint64_t step = peer.last_signalled();
  uint32_t atoms = args.sends ? *args.atoms : 0;
  uint32_t done = 0;
  do {
    ++step;
    // The sender needs the slot to have been read, and the receiver needs it written.
    if (threadIdx.x == 0) peer.wait(waiter, args.sends ? max(step, uint64_t{2}) - 2 : step);
    if (__syncthreads_and(waiter.ok) == 0) return;

    const Slot header{
        args.group.layout.ring_offset + static_cast<uint32_t>(step % 2) * kTransferSlotBytes,
        kAtomBytes};
    if (args.sends) {
      peer.put(header, threadIdx.x, {{atoms, 0, 0, 0}});
    } else {
      atoms = own.get(header, 0).word[0];
    }
    const uint32_t count = min(atoms - done, kSlotAtoms);
    const Slot body{header.offset + kAtomBytes, count * kAtomBytes};
    for (uint32_t i = threadIdx.x; i < count; i += kTransferThreads) {
      std::byte* const at = args.data + uint64_t{done + i} * kAtomBytes;
      if (args.sends) {
        peer.put(body, i, load_from<Atom>(at));
      } else {
        store_to(at, own.get(body, i));
      }
    }
    done += count;
    finish_own_accesses();
    __syncthreads();
    if (threadIdx.x == 0) peer.signal(step);
  } while (done < atoms);
  if (!args.sends && threadIdx.x == 0) *args.atoms = atoms;
}

}  // namespace
}  // namespace qr::gpu

void qr::test::launch_transfer(const Transfer& transfer, void* stream) {
  bench::launch<gpu::transfer>(1, kTransferThreads, transfer, stream);
}
