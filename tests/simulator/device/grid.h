// A kernel in flight: its blocks start as multiprocessors have room for them.
#pragma once

#include <vector>

#include "tests/simulator/device/kernel_calls.h"

namespace qr::sim {

class Block;
struct Gpu;

enum class Progress : uint8_t { kStuck, kWorked, kDone };

struct Launch {
  void (*kernel)(const void* argument);
  dim3 grid;
  dim3 block;
  uint32_t shared_bytes;
  std::vector<std::byte> argument;

  uint32_t threads() const { return block.x * block.y; }
  uint64_t blocks() const { return uint64_t{grid.x} * grid.y; }
};

class Grid {
 public:
  Grid(int gpu, Launch launch);

  // Gives each block that has started a turn, and starts more.
  Progress advance();

 private:
  struct Resident {
    Block* block;
    size_t multiprocessor;
  };

  bool start_block();
  Progress run(Resident& resident);

  Gpu& gpu_;
  const Launch launch_;
  uint64_t started_ = 0;
  uint64_t first_ = 0;  // no vendor promises an order, so the seed picks the block to start at
  std::vector<Resident> residents_;
};

}  // namespace qr::sim
