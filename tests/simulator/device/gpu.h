// What the kernels that this process runs on one GPU have in common.
#pragma once

#include <string>

#include "tests/simulator/device/cache.h"

namespace qr::sim {

// Between a GPU and the memory of another, or the host's. docs/simulator.md explains the fields.
struct Traffic {
  uint64_t written_bytes;
  uint64_t read_bytes;
  uint64_t reads;
  uint64_t flag_writes;
  uint64_t flag_reads;
  uint64_t releases;
  uint64_t acquires;
};

// Only the device thread uses it. Processes take turns on a GPU, so each has all of its limits.
struct Gpu {
  struct Multiprocessor {
    uint32_t threads = 0;
    uint32_t shared_bytes = 0;
  };

  static Gpu& numbered(int number);

  // Appends the counts to the machine's traffic file, and starts them anew.
  void report_traffic();

  int number = 0;
  Random random;
  std::vector<Multiprocessor> multiprocessors;
  Leftovers leftovers;
  std::array<Traffic, kHost + 1> traffic{};  // by the memory's home
};

// Prints the cause with the seed. As on a card, every later call of this process then fails.
void raise_fault(int gpu, const std::string& cause);
// Null until then.
const char* fault();

}  // namespace qr::sim
