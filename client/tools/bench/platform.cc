#include "client/tools/bench/platform.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <thread>

#include "proto/wire/names.h"

namespace qr::bench {
namespace {

class HostPlatform final : public Platform {
 public:
  qr_backend backend() const override { return QR_BACKEND_CPU; }
  std::string model() const override {
    return std::to_string(std::thread::hardware_concurrency()) + " CPU cores";
  }
  Memory allocate(size_t size_bytes) override {
    return {new std::byte[size_bytes + 1], std::default_delete<std::byte[]>()};
  }
  Memory allocate_pinned(size_t size_bytes) override { return allocate(size_bytes); }
  size_t used_bytes() override { return 0; }
  std::shared_ptr<void> make_stream() override { return nullptr; }

  void copy(void* to, const void* from, size_t size_bytes, Stream) override {
    std::copy_n(static_cast<const std::byte*>(from), size_bytes, static_cast<std::byte*>(to));
  }
  void copy_by_kernel(void* to, const void* from, size_t size_bytes, unsigned, Stream) override {
    copy(to, from, size_bytes, nullptr);
  }
  void delay(std::chrono::microseconds time, Stream) override { std::this_thread::sleep_for(time); }
  void compare(const void* a, const void* b, size_t size_bytes, Stream) override {
    equal_ = equal_ && std::memcmp(a, b, size_bytes) == 0;
  }

  void synchronize() override {}
  bool all_were_equal() override { return std::exchange(equal_, true); }
  Work capture(Stream, const Work& work) override { return work; }
  double time_us(Stream, const Work& work) override {
    const auto start = std::chrono::steady_clock::now();
    work();
    return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
        .count();
  }

 private:
  bool equal_ = true;
};

}  // namespace

void Platform::write(void* to, const Array& values) {
  synchronize();
  copy(to, values.data(), values.size_bytes(), nullptr);
  synchronize();
}

Array Platform::read(const void* from, qr_dtype dtype, size_t count) {
  Array values(dtype, count);
  synchronize();
  copy(values.data(), from, values.size_bytes(), nullptr);
  synchronize();
  return values;
}

Memory Platform::upload(const Array& values) {
  Memory memory = allocate(values.size_bytes());
  write(memory.get(), values);
  return memory;
}

void* find_in_module(const std::string& module, const char* function, std::string& problem) {
  const auto path = std::filesystem::canonical("/proc/self/exe").parent_path() / "../lib" /
                    ("lib" + module + ".so");
  void* const loaded = dlopen(path.c_str(), RTLD_NOW);
  void* const found = loaded != nullptr ? dlsym(loaded, function) : nullptr;
  if (found == nullptr) problem = dlerror();  // NOLINT(concurrency-mt-unsafe)
  return found;
}

std::unique_ptr<Platform> open_platform(qr_backend backend, int rank) {
  if (backend == QR_BACKEND_CPU) return std::make_unique<HostPlatform>();
  if (backend == QR_BACKEND_AUTO) {
    for (const qr_backend candidate : {QR_BACKEND_CUDA, QR_BACKEND_HIP, QR_BACKEND_CPU}) {
      if (auto platform = open_platform(candidate, rank)) return platform;
    }
  }
  std::string problem;
  const char* const vendor = is_simulated() ? "simulated" : name(static_cast<BackendKind>(backend));
  const auto open = reinterpret_cast<Platform* (*)(int)>(
      find_in_module(std::string("qr_platform_") + vendor, "qr_open_platform", problem));
  return std::unique_ptr<Platform>(open != nullptr ? open(rank) : nullptr);
}

// NOLINTNEXTLINE(concurrency-mt-unsafe)
bool is_simulated() { return std::getenv("QREDUCE_SIM_FOLDER") != nullptr; }

}  // namespace qr::bench
