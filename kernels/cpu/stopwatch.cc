#include "kernels/api/stopwatch.h"

#include <algorithm>

#include "proto/base/wait_timer.h"

namespace qr {
namespace {

class CpuStopwatch final : public Stopwatch {
 public:
  std::string model() const override { return ""; }

  Result<Mapping> allocate(size_t size_bytes) override {
    return QR_TRY(create_host_memory(1, size_bytes)).mapping;
  }
  Result<> write(std::byte* to, std::span<const std::byte> bytes) override {
    std::ranges::copy(bytes, to);
    return Ok{};
  }
  Result<std::vector<double>> time_us(const Work& work, bool, int runs) override {
    work(nullptr);
    std::vector<double> times(runs);
    for (double& time : times) {
      const auto start = Clock::now();
      work(nullptr);
      time = std::chrono::duration<double, std::micro>(Clock::now() - start).count();
    }
    return times;
  }
};

}  // namespace

std::unique_ptr<Stopwatch> make_cpu_stopwatch() { return std::make_unique<CpuStopwatch>(); }

}  // namespace qr
