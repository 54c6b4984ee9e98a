// What the ranks of `qreduce tune` and `qreduce doctor` need of a back end, around their calls.
#pragma once

#include <functional>
#include <memory>
#include <span>

#include "kernels/api/interface.h"
#include "proto/base/host_memory.h"

namespace qr {

class Stopwatch : public Interface {
 public:
  using Work = std::function<void(void* stream)>;

  virtual std::string model() const = 0;
  // Plain memory on the device.
  virtual Result<Mapping> allocate(size_t size_bytes) = 0;
  virtual Result<> write(std::byte* to, std::span<const std::byte> bytes) = 0;
  // The times of `runs` runs, after one that warms up.
  virtual Result<std::vector<double>> time_us(const Work& work, bool by_graph, int runs) = 0;
};

std::unique_ptr<Stopwatch> make_cpu_stopwatch();

// On the CPU, or on the vendor's GPU with this ordinal.
Result<std::unique_ptr<Stopwatch>> make_stopwatch(BackendKind kind, int ordinal);

}  // namespace qr
