// Weak memory. Each block sees shared memory through a write-back cache that nothing keeps
// coherent: its stores arrive late and in any order until it releases them, and its loads may be
// stale until it acquires.
#pragma once

#include <array>
#include <vector>

#include "tests/simulator/device/kernel_calls.h"
#include "tests/simulator/device/machine.h"

namespace qr::sim {

// A line of memory, and which of its bytes have been stored but have not arrived.
struct Line {
  static constexpr size_t kBytes = 128;

  std::byte* address = nullptr;
  std::array<uint64_t, 2> dirty{};
  uint64_t epoch = 0;      // in which the other bytes were loaded
  uint32_t warps = 0;      // a bit for each that has stored
  uint8_t home = 0;        // as in Region
  bool has_flags = false;  // someone may be polling what was stored
  alignas(16) std::array<std::byte, kBytes> data{};

  bool is_dirty() const { return (dirty[0] | dirty[1]) != 0; }
  void write_back();
  // Memory's bytes from `offset` on, under those that are dirty. Whole 64-bit words.
  void read(size_t offset, size_t size_bytes, std::byte* to) const;
};

// A kernel's end orders its stores only for later kernels on the same GPU. So a few of them stay
// here, unseen by peers, until this GPU touches them again or releases at system scope.
class Leftovers {
 public:
  void add(Line& line);
  void write_back(const std::byte* address);
  void write_back_all();

 private:
  std::vector<Line> lines_;
};

class Cache {
 public:
  void begin(int gpu, Leftovers& leftovers, Random& random);
  void end();

  // The line that holds this address, if it is here.
  Line* find(const std::byte* address) {
    Line& line = slot_of(address);
    return line.address == line_of(address) ? &line : nullptr;
  }
  // Makes room for it.
  Line& add(const std::byte* address, int home);

  const std::byte* load(Line& line, const std::byte* address);
  std::byte* store(Line& line, std::byte* address, size_t size_bytes, uint32_t warp, bool is_flag);
  // A flag is never stale: that would look the same as its store being late.
  void poll(const std::byte* address, size_t size_bytes, std::byte* to);

  // Device scope covers only the GPU's own memory, for which its L2 is the point of coherence.
  void acquire(FenceScope scope);
  void release(FenceScope scope);
  void release_warp(uint32_t warp, FenceScope scope);

  // Lets time pass: flags arrive sooner or later, and data may. False if no flag was on its way.
  bool drift();

  // Writes all back, and drops all lines.
  void clear();

  // The lines that the last block to load any began with, as a prefetcher might know them.
  using Addresses = std::array<const std::byte*, 8>;
  Addresses first_loads() const { return first_loads_; }
  void prefetch(const std::byte* address, int home);

 private:
  static constexpr int kIndexBits = 9;

  static std::byte* line_of(const std::byte* address) {
    return const_cast<std::byte*>(address - reinterpret_cast<uintptr_t>(address) % Line::kBytes);
  }
  Line& slot_of(const std::byte* address) {
    const uint64_t number = reinterpret_cast<uintptr_t>(address) / Line::kBytes;
    return lines_[number * 0x9e37'79b9'7f4a'7c15 >> (64 - kIndexBits)];
  }
  void fetch(Line& line);
  uint64_t& epoch_of(const Line& line) { return line.home == gpu_ ? near_epoch_ : far_epoch_; }
  // Of the lines that a warp has stored to, those that `choose` takes.
  template <class Choose>
  void write_back(uint32_t warp, Choose choose);

  int gpu_ = 0;
  Leftovers* leftovers_ = nullptr;
  Random* random_ = nullptr;
  uint64_t near_epoch_ = 1;
  uint64_t far_epoch_ = 1;
  std::array<Line, 1 << kIndexBits> lines_;
  std::array<std::vector<Line*>, 32> stored_;  // by warp
  Addresses first_loads_{};
  uint32_t loads_ = 0;
};

}  // namespace qr::sim
