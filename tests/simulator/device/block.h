// A thread block. Its threads are fibers, and each runs until it must wait for others or for a
// flag.
#pragma once

#include <boost/context/fiber.hpp>
#include <chrono>
#include <deque>

#include "tests/simulator/device/gpu.h"
#include "tests/simulator/device/grid.h"
#include "tests/simulator/device/memory.h"

namespace qr::sim {

class Block;

struct Thread : Position {
  // A flag, and what this thread last found there.
  struct Watch {
    const std::byte* address;
    size_t size_bytes;
    std::array<uint64_t, 2> seen;
  };
  // To shared memory. It has been read, but has not arrived.
  struct Copy {
    void* to;
    size_t size_bytes;
    uint32_t group;
    std::array<std::byte, 16> bytes;
  };

  Block* block = nullptr;
  boost::context::fiber fiber;
  uint32_t number = 0;  // in the block
  uint32_t warp = 0;
  uint32_t patience = 0;  // polls that may yet find nothing new, before it is parked
  uint32_t copy_groups = 0;
  std::vector<Watch> watched;
  std::vector<Copy> copies;
};

class Block {
 public:
  // Blocks are used again, since fibers are slow to make.
  static Block& start(Gpu& gpu, const Launch& launch, dim3 index);
  // While none runs. A block's stacks take megabytes, which a check for leaks would count.
  static void destroy_all();
  // Before memory is unmapped, with the device thread held off.
  static void forget_addresses();

  // Runs threads until none can go on, or the seed says to stop. When done, the block is given up.
  Progress take_turn();

  // ---- For the running thread.

  static Thread& thread() { return *static_cast<Thread*>(running); }
  Gpu& gpu() const { return *gpu_; }
  Cache& cache() { return cache_; }
  bool delays_copies() const { return delays_copies_; }

  // Faults unless the GPU has mapped these bytes.
  const Region& region_of(const void* address, size_t size_bytes);
  void* shared_variable(const void* key, size_t size_bytes);
  void* launch_shared_memory() { return shared_.data(); }
  const Gathered& meet(Team team, uint32_t value);
  // Parks the thread once it has polled for long enough without news.
  void note_poll(const Thread::Watch& watch);
  void note_clock_read();
  [[noreturn]] void fail(const std::string& cause);

 private:
  using Clock = std::chrono::steady_clock;

  // Consecutive meetings use the two results in turn: no thread can be two ahead of another.
  struct Meeting {
    uint32_t arrived = 0;
    uint32_t turn = 0;
    std::array<Gathered, 2> results{};
  };
  struct alignas(Line::kBytes) SharedLine {
    std::array<uint8_t, Line::kBytes> bytes;
  };

  void begin(Gpu& gpu, const Launch& launch, dim3 index);
  void add_thread();
  void prefetch();
  // Makes whole warps ready, in an order that the seed decides.
  void make_ready(uint32_t first, uint32_t count);
  void run_ready_threads();
  // From a thread that cannot go on, to the next that can.
  void suspend();
  void park();
  bool wake_pollers();
  bool let_pollers_see_the_time();

  Gpu* gpu_ = nullptr;
  const Launch* launch_ = nullptr;
  std::deque<Thread> threads_;
  std::vector<Thread*> by_number_;
  std::vector<Thread*> ready_;  // the last runs first
  std::vector<Thread*> parked_;
  uint32_t unfinished_ = 0;
  bool is_pausing_ = false;
  bool delays_copies_ = false;
  Clock::time_point last_timed_wake_;
  uint32_t timed_wakes_ = 0;
  std::array<std::vector<Meeting>, 3> meetings_;  // by Team
  std::array<uint32_t, 3> team_sizes_{};

  std::vector<SharedLine> shared_;
  size_t shared_used_bytes_ = 0;
  std::vector<std::pair<const void*, void*>> shared_variables_;
  std::array<Region, 4> known_regions_{};
  uint32_t region_misses_ = 0;
  Cache cache_;
};

}  // namespace qr::sim
