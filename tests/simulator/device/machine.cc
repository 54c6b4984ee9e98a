#include "tests/simulator/device/machine.h"

#include <cstdio>
#include <cstdlib>
#include <sstream>

#include "proto/base/limits.h"
#include "proto/wire/names.h"

namespace qr::sim {
namespace {

std::string text(const std::string& key) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe)
  if (const char* const value = std::getenv(("QREDUCE_SIM_" + key).c_str())) return value;
  (void)std::fprintf(stderr, "simulator: start this program with tests/simulator/run\n");
  std::abort();
}

int number(const std::string& key) { return std::stoi(text(key)); }

std::vector<int> find_visible_gpus() {
  const bool is_hip = machine().vendor == BackendKind::kHip;
  // NOLINTNEXTLINE(concurrency-mt-unsafe)
  const char* const list = std::getenv(is_hip ? "HIP_VISIBLE_DEVICES" : "CUDA_VISIBLE_DEVICES");
  std::vector<int> gpus;
  for (int gpu = 0; list == nullptr && gpu < machine().gpus; ++gpu) gpus.push_back(gpu);
  std::istringstream words(list != nullptr ? list : "");
  for (std::string word; std::getline(words, word, ',');) {
    int gpu = 0;
    while (gpu < machine().gpus && word != std::to_string(gpu) &&
           word != "GPU-" + to_string(uuid_of(gpu))) {
      ++gpu;
    }
    // The vendors, too, stop at the first word that names no GPU.
    if (gpu == machine().gpus) break;
    gpus.push_back(gpu);
  }
  return gpus;
}

}  // namespace

Path Machine::path_between(int gpu, int peer) const {
  if (has_fabric) return vendor == BackendKind::kHip ? Path::kXgmi : Path::kNvlink;
  if (gpu / gpus_per_switch == peer / gpus_per_switch) return Path::kPcieSwitch;
  return gpu / gpus_per_socket == peer / gpus_per_socket ? Path::kHostBridge : Path::kOtherSocket;
}

// Never destroyed, like all that the device thread uses: it runs on while the process exits.
const Machine& machine() {
  static const auto* const kMachine = new Machine{
      .vendor = text("VENDOR") == "hip" ? BackendKind::kHip : BackendKind::kCuda,
      .model = "Simulated " + text("MODEL"),
      .gpus = number("GPUS"),
      .memory_bytes = uint64_t{1024} * kMiB * number("MEMORY_GIB"),
      .lanes = static_cast<uint32_t>(number("LANES")),
      .multiprocessors = static_cast<uint32_t>(number("MULTIPROCESSORS")),
      .resident_threads = static_cast<uint32_t>(number("RESIDENT_THREADS")),
      .shared_bytes = static_cast<uint32_t>(number("SHARED_KIB") * kKiB),
      .has_fabric = number("FABRIC") != 0,
      .gpus_per_switch = number("GPUS_PER_SWITCH"),
      .gpus_per_socket = number("GPUS_PER_SOCKET"),
      .has_peer_access = number("PEER_ACCESS") != 0,
      .has_peer_imports = number("PEER_IMPORTS") != 0,
      .folder = text("FOLDER"),
      .seed = std::stoull(text("SEED")),
      .patience_us = static_cast<uint32_t>(number("PATIENCE_US")),
      .cut_off_gpu = number("CUT_OFF"),
      .traffic_file = text("TRAFFIC"),
  };
  return *kMachine;
}

Uuid uuid_of(int gpu) {
  Uuid uuid{0x51, 0x30, 0x1a, 0x7e};
  uuid.back() = static_cast<uint8_t>(gpu);
  return uuid;
}

const std::vector<int>& visible_gpus() {
  static const auto* const kVisible = new std::vector(find_visible_gpus());
  return *kVisible;
}

}  // namespace qr::sim
