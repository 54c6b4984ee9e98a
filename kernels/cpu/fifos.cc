#include "kernels/cpu/fifos.h"

namespace qr::cpu {

Fifos::Fifos(const Plan& plan, std::span<const Mapping> staging, const ControlBlock& control) {
  const int own = control.rank();
  for (const Mapping& part : staging)
    flags.push_back(reinterpret_cast<CpuFlags*>(part.get() + after_ring(plan)));

  const auto doorbell = [&](int rank) { return &control.page().rank(rank).doorbell; };
  // From a rank to itself means to all.
  const auto fifo = [&](int writer, int reader) {
    const bool is_to_all = writer == reader;
    return FifoEnd(flags[writer]->fifos[reader],
                   reinterpret_cast<std::byte*>(flags[writer]) +
                       fifo_slots_offset(plan.world, is_to_all ? 0 : 1 + reader),
                   is_to_all ? kBroadcastSlotBytes : pair_slot_bytes(plan.world));
  };
  for (int peer = 0; peer < control.world(); ++peer) {
    const bool is_to_all = peer == own;
    std::vector<FifoWriter::Reader> readers;
    each_rank(is_to_all ? all_ranks(control.world()) ^ only(own) : only(peer), own, [&](int rank) {
      readers.push_back({rank, &flags[rank]->taken[is_to_all ? 1 : 0][own], doorbell(rank)});
    });
    to.emplace_back(fifo(own, peer), std::move(readers));
    from.emplace_back(fifo(peer, own), flags[own]->taken[0][peer], *doorbell(peer));
    broadcasts.emplace_back(fifo(peer, peer), flags[own]->taken[1][peer], *doorbell(peer));
  }
}

}  // namespace qr::cpu
