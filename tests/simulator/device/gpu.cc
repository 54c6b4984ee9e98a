#include "tests/simulator/device/gpu.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <atomic>

#include "proto/base/fd.h"

namespace qr::sim {
namespace {

std::atomic<const char*> first_fault = nullptr;

}  // namespace

Gpu& Gpu::numbered(int number) {
  static auto* const kGpus = [] {
    auto* const gpus = new std::vector<Gpu>(machine().gpus);
    for (int i = 0; i < machine().gpus; ++i) {
      std::seed_seq seeds{machine().seed, machine().seed >> 32, static_cast<uint64_t>(i)};
      (*gpus)[i].number = i;
      (*gpus)[i].random.seed(seeds);
      (*gpus)[i].multiprocessors.resize(machine().multiprocessors);
    }
    return gpus;
  }();
  return (*kGpus)[number];
}

void Gpu::report_traffic() {
  if (machine().traffic_file.empty()) return;
  std::string lines;
  for (int home = 0; home <= kHost; ++home) {
    const Traffic link = std::exchange(traffic[home], {});
    if (home == number || link.written_bytes + link.reads + link.flag_writes + link.flag_reads == 0)
      continue;
    lines += fmt::format("{} {} {} {} {} {} {} {} {}\n", number,
                         home == kHost ? "host" : std::to_string(home), link.written_bytes,
                         link.read_bytes, link.reads, link.flag_writes, link.flag_reads,
                         link.releases, link.acquires);
  }
  const Fd file(open(machine().traffic_file.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
  if (write(file.get(), lines.data(), lines.size()) != std::ssize(lines))
    raise_fault(number, "cannot add to the traffic file");
}

void raise_fault(int gpu, const std::string& cause) {
  if (fault() != nullptr) return;
  first_fault = strdup(fmt::format("on GPU {}, {} (seed {})", gpu, cause, machine().seed).c_str());
  (void)std::fprintf(stderr, "simulator: %s\n", fault());
}

const char* fault() { return first_fault; }

}  // namespace qr::sim
