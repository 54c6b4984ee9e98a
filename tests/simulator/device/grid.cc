#include "tests/simulator/device/grid.h"

#include <algorithm>

#include "tests/simulator/device/block.h"

namespace qr::sim {

Grid::Grid(int gpu, Launch launch) : gpu_(Gpu::numbered(gpu)), launch_(std::move(launch)) {}

Progress Grid::advance() {
  bool has_worked = false;
  std::ranges::shuffle(residents_, gpu_.random);
  for (Resident& resident : residents_) has_worked |= run(resident) != Progress::kStuck;
  // A few at a time, so that other streams get their turn. Most end at once, and leave their fibers
  // to the next.
  for (int i = 0; i < 64 && start_block(); ++i) {
    run(residents_.back());
    has_worked = true;
  }
  std::erase_if(residents_, [](const Resident& resident) { return resident.block == nullptr; });
  if (!residents_.empty() || started_ < launch_.blocks())
    return has_worked ? Progress::kWorked : Progress::kStuck;
  gpu_.report_traffic();
  return Progress::kDone;
}

bool Grid::start_block() {
  if (started_ == launch_.blocks()) return false;
  const auto room =
      std::ranges::find_if(gpu_.multiprocessors, [&](const Gpu::Multiprocessor& used) {
        return used.threads + launch_.threads() <= machine().resident_threads &&
               used.shared_bytes + launch_.shared_bytes <= machine().shared_bytes;
      });
  if (room == gpu_.multiprocessors.end()) return false;
  room->threads += launch_.threads();
  room->shared_bytes += launch_.shared_bytes;
  if (started_ == 0) first_ = gpu_.random();
  const uint64_t number = (first_ + started_++) % launch_.blocks();
  const dim3 index(number % launch_.grid.x, number / launch_.grid.x);
  residents_.push_back({&Block::start(gpu_, launch_, index),
                        static_cast<size_t>(room - gpu_.multiprocessors.begin())});
  return true;
}

Progress Grid::run(Resident& resident) {
  if (fault() != nullptr) return Progress::kStuck;
  const Progress progress = resident.block->take_turn();
  if (progress != Progress::kDone) return progress;
  gpu_.multiprocessors[resident.multiprocessor].threads -= launch_.threads();
  gpu_.multiprocessors[resident.multiprocessor].shared_bytes -= launch_.shared_bytes;
  resident.block = nullptr;
  return progress;
}

}  // namespace qr::sim
