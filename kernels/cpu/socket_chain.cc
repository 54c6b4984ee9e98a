// The all-reduce of a group on several sockets. In two-shot, half of what each rank reads would
// come from another socket. Here the ranks of a socket sum their inputs onto the previous socket's
// sum, so the order is still the ranks', and a socket reads the message from outside at most twice.
//
//   stage s      a rank of socket s sends each of its socket's ranks a share of the tile
//   stage s + 1  it adds up its own share, and leaves the sum in its slot of that number
//   stage S + 1  the last socket gathers its sums; other ranks each fetch one for their socket
//   stage S + 2  the other sockets gather those
#include "kernels/cpu/pipeline.h"

namespace qr::cpu {

void Pipeline::run_chain_stage(uint32_t stage, uint32_t tile) const {
  const uint32_t mates = world_ / sockets_;
  const uint32_t socket = rank_ / mates;
  const uint32_t first = socket * mates;
  const uint32_t number = rank_ - first;
  const bool is_last = socket + 1 == sockets_;
  const uint32_t step = tile + stage;
  const Range range = share(tile, number);
  std::byte* const out = task_.out.data + range.position;
  // Slots below `mates` hold shares and sums, and slot `mates` the result that a rank has fetched.
  const auto gather_from_mates = [&](auto slot_of) {
    for (uint32_t next = 1; next < mates; ++next) {
      const uint32_t mate = (number + next) % mates;
      store(task_, share(tile, mate), slot(first + mate, step - 1, slot_of(mate)));
    }
  };

  if (stage == socket) {
    for (uint32_t mate = 0; mate < mates; ++mate) {
      if (mate != number) load(task_, share(tile, mate), slot(rank_, step, mate));
    }
  } else if (stage == socket + 1) {
    std::array<const std::byte*, kMaxRanks> sources;
    size_t used = 0;
    if (socket != 0) sources[used++] = slot(rank_ - mates, step - 1, number);
    for (uint32_t mate = first; mate < first + mates; ++mate) {
      sources[used++] =
          mate == rank_ ? task_.in.data + range.position : slot(mate, step - 1, number);
    }
    std::byte* const sum = slot(rank_, step, number);
    (is_last ? reducer_ : reducer_.partial())(
        Sources(sources).first(used), {{&out, is_last ? 1U : 0U}, writes_of(task_), {&sum, 1}},
        range.size_bytes);
  } else if (stage == sockets_ + 1 && is_last) {
    gather_from_mates([](uint32_t mate) { return mate; });
  } else if (stage == sockets_ + 1) {
    std::byte* const fetched = slot(rank_, step, mates);
    cpu::copy(fetched, slot(world_ - mates + number, step - 1, number), range.size_bytes);
    store(task_, range, fetched);
  } else if (stage == sockets_ + 2 && !is_last) {
    gather_from_mates([&](uint32_t) { return mates; });
  }
}

}  // namespace qr::cpu
