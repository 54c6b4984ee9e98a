// The GPU back end, built once for each vendor.
#include <map>
#include <mutex>
#include <string_view>

#include "kernels/api/plugin.h"
#include "kernels/gpu/host/daemon_executor.h"
#include "kernels/gpu/host/local_steps.h"
#include "kernels/gpu/host/ranges.h"
#include "kernels/gpu/host/rank_executor.h"
#include "kernels/gpu/host/stopwatch.h"
#include "proto/base/error.h"
#include "proto/wire/names.h"

namespace qr::gpu {
namespace {

Result<int> count_gpus() {
  Result<int> counted = vendor::count_gpus();
  if (counted && *counted > 0) return counted;
  return error(Status::kUnsupported, "the {} back end finds no device{}", name(vendor::kKind),
               counted ? "" : fmt::format(" ({})", counted.error().message));
}

// Cached, since every join asks, and NVIDIA's driver takes its global lock to answer.
std::string device_file_of(int ordinal) {
  static std::mutex mutex;
  static std::map<int, std::string> files;
  const std::scoped_lock lock(mutex);
  if (files[ordinal].empty()) files[ordinal] = vendor::device_file(ordinal);
  return files[ordinal];
}

class GpuDevice final : public RankGpu {
 public:
  explicit GpuDevice(std::shared_ptr<Gpu> gpu) : gpu_(std::move(gpu)) {}

  const DeviceInfo& info() const override { return gpu_->info(); }

  std::string device_file() const override { return device_file_of(gpu_->ordinal()); }

  Result<> load_kernels() override {
    // A stream takes half a MiB of the GPU, so a process's communicators share one.
    static std::mutex mutex;
    static std::weak_ptr<Gpu> last;
    std::unique_lock lock(mutex);
    const std::shared_ptr<Gpu> other = last.lock();
    lock.unlock();
    QR_TRY(gpu_->start(other.get()));
    lock.lock();
    last = gpu_;
    lock.unlock();
    scratch_ = QR_TRY(allocate(kMostProbes * sizeof(uint64_t)));
    return Ok{};
  }

  Result<> check_alive() const override { return gpu_->check_alive(); }

  void push_range(const char* name) const override { vendor::push_range(name); }
  void pop_range() const override { vendor::pop_range(); }

  Result<Mapping> allocate(size_t size_bytes) override {
    const auto scope = gpu_->make_current();
    return gpu_->allocate_private(size_bytes);
  }

  Result<Mapping> import_memory(const Fd& fd, const IpcHandle& handle, size_t size_bytes) override {
    const auto scope = gpu_->make_current();
    return gpu_->import_memory(fd, handle, size_bytes);
  }

  Result<> alias_memory(std::byte* at, std::byte* memory, size_t size_bytes) override {
    const auto scope = gpu_->make_current();
    return vendor::alias_memory(gpu_->ordinal(), at, memory, size_bytes);
  }

  Result<ExportedMemory> export_memory(const std::byte* memory, size_t size_bytes) override {
    const auto scope = gpu_->make_current();
    if (vendor::gpu_holding(memory) != gpu_->ordinal())
      return error(Status::kUnsupported, "it is not memory of this communicator's GPU");
    return vendor::export_memory(memory, size_bytes);
  }

  uint64_t allocation_id(const std::byte* memory) override { return vendor::allocation_id(memory); }

  Result<Mapping> pin(Mapping host, size_t size_bytes) override {
    const auto scope = gpu_->make_current();
    return gpu_->pin(std::move(host), size_bytes);
  }

  Result<> copy(std::byte* to, const std::byte* from, size_t size_bytes) override {
    const auto scope = gpu_->make_current();
    QR_TRY(check(QR_GPU(MemcpyAsync)(to, from, size_bytes, QR_GPU(MemcpyDefault), gpu_->stream()),
                 "copy memory"));
    return gpu_->synchronize();
  }

  Result<> zero(std::byte* memory, size_t size_bytes) override {
    const auto scope = gpu_->make_current();
    QR_TRY(check(QR_GPU(MemsetAsync)(memory, 0, size_bytes, gpu_->stream()), "clear memory"));
    return gpu_->synchronize();
  }

  // Uses kernels, since a copy engine could take a path that kernels cannot. It waits only once:
  // where ranks take turns on a GPU, each wait lasts for a turn of every rank.
  Result<> write_probes(std::span<const Probe> probes) override {
    const auto scope = gpu_->make_current();
    const LocalSteps steps(*gpu_, gpu_->stream());
    for (const Probe& probe : probes) QR_TRY(steps.copy_word({probe.word, nullptr, probe.value}));
    return gpu_->synchronize();
  }

  Result<std::vector<uint64_t>> read_probes(std::span<const Probe> probes) override {
    const auto scope = gpu_->make_current();
    const LocalSteps steps(*gpu_, gpu_->stream());
    auto* const seen = reinterpret_cast<uint64_t*>(scratch_.get());
    for (size_t i = 0; i < probes.size(); ++i) QR_TRY(steps.copy_word({seen + i, probes[i].word}));
    std::vector<uint64_t> values(probes.size());
    QR_TRY(check(QR_GPU(MemcpyAsync)(values.data(), seen, std::span(values).size_bytes(),
                                     QR_GPU(MemcpyDeviceToHost), gpu_->stream()),
                 "read GPU memory"));
    QR_TRY(gpu_->synchronize());
    return values;
  }

  Result<std::unique_ptr<StreamExecutor>> make_executor(JoinedGroup group) override {
    return gpu::make_rank_executor(gpu_, std::move(group));
  }

 private:
  const std::shared_ptr<Gpu> gpu_;
  Mapping scratch_;
};

Result<std::vector<GpuDescription>> describe_gpus() {
  const int count = QR_TRY(count_gpus());
  std::vector<GpuDescription> gpus(count);
  for (int gpu = 0; gpu < count; ++gpu) gpus[gpu] = QR_TRY(vendor::describe(gpu));
  for (int gpu = 0; gpu < count; ++gpu) {
    for (int peer = 0; peer < count; ++peer) {
      if (peer == gpu || !QR_TRY(vendor::has_peer_access(gpu, peer))) continue;
      gpus[gpu].peers.push_back(gpus[peer].info.uuid);
    }
  }
  return gpus;
}

class GpuRankBackend final : public RankBackend {
 public:
  Result<std::vector<GpuDescription>> gpus() override { return describe_gpus(); }

  std::optional<int> current_gpu() override { return vendor::current_gpu(); }

  std::optional<int> gpu_holding(const void* memory) override {
    return vendor::gpu_holding(memory);
  }

  Result<> copy(int ordinal, void* to, const void* from, size_t size_bytes) override {
    DeviceInfo unused{};
    const vendor::Scope scope(QR_TRY(vendor::open(ordinal, unused)));
    QR_TRY(check(
        QR_GPU(MemcpyAsync)(to, from, size_bytes, QR_GPU(MemcpyDefault), QR_GPU(StreamPerThread)),
        "copy memory"));
    return check(QR_GPU(StreamSynchronize)(QR_GPU(StreamPerThread)), "copy memory");
  }

  Result<std::unique_ptr<RankGpu>> open(int ordinal) override {
    const int count = QR_TRY(count_gpus());
    if (ordinal < 0 || ordinal >= count) {
      return error(Status::kInvalidArgument, "there is no GPU {}; this process sees {}", ordinal,
                   count);
    }
    return {std::make_unique<GpuDevice>(QR_TRY(Gpu::open(ordinal)))};
  }
};

class GpuDaemonBackend final : public DaemonBackend {
 public:
  Result<std::vector<GpuDescription>> gpus() override { return describe_gpus(); }

  // Cached, since every join asks and the queries are slow.
  Result<Path> path_between(int gpu, int peer) override {
    if (gpu == peer) return Path::kSelf;
    const std::scoped_lock lock(paths_mutex_);
    const std::pair<int, int> pair = std::minmax(gpu, peer);
    if (!paths_.contains(pair)) paths_[pair] = QR_TRY(vendor::path_between(gpu, peer));
    return paths_[pair];
  }

  Result<std::unique_ptr<Allocation>> allocate(const Uuid& gpu, size_t size_bytes) override {
    const int ordinal = QR_TRY(find_gpu(gpu));
    return vendor::allocate(ordinal, size_bytes);
  }

  Result<std::unique_ptr<Allocation>> adopt(const Fd& fd, size_t size_bytes) override {
    return vendor::adopt(fd, size_bytes);
  }

  std::string device_file(const Uuid& gpu) override {
    const Result<int> ordinal = find_gpu(gpu);
    return ordinal ? device_file_of(*ordinal) : "";
  }

  Result<> clear(const Uuid& gpu, std::byte* memory, size_t size_bytes) override {
    DeviceInfo unused{};
    const int ordinal = QR_TRY(find_gpu(gpu));
    const vendor::Scope scope(QR_TRY(vendor::open(ordinal, unused)));
    QR_TRY(
        check(QR_GPU(MemsetAsync)(memory, 0, size_bytes, QR_GPU(StreamPerThread)), "clear memory"));
    return check(QR_GPU(StreamSynchronize)(QR_GPU(StreamPerThread)), "clear memory");
  }

  Result<std::unique_ptr<DaemonExecutor>> make_executor(const Plan& plan,
                                                        std::span<const Uuid> devices,
                                                        std::vector<Mapping> staging) override {
    return gpu::make_daemon_executor(plan, devices, std::move(staging));
  }

 private:
  std::mutex paths_mutex_;
  std::map<std::pair<int, int>, Path> paths_;
};

Result<std::unique_ptr<Stopwatch>> open_stopwatch(int ordinal) {
  (void)QR_TRY(count_gpus());
  return make_stopwatch(QR_TRY(Gpu::open_and_start(ordinal)));
}

}  // namespace

Result<int> find_gpu(const Uuid& uuid) {
  const int count = QR_TRY(count_gpus());
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    if (QR_TRY(vendor::describe(ordinal)).info.uuid == uuid) return ordinal;
  }
  return error(Status::kUnsupported, "the daemon does not see GPU {}", to_string(uuid));
}

}  // namespace qr::gpu

extern "C" __attribute__((visibility("default"))) const qr::Plugin* qr_plugin_backend(
    const char* version) {
  static qr::gpu::GpuRankBackend for_ranks;
  static qr::gpu::GpuDaemonBackend for_daemon;
  static const qr::Plugin plugin{qr::gpu::vendor::kKind, for_ranks, for_daemon,
                                 qr::gpu::open_stopwatch};
  return std::string_view(version) == qr::kPluginVersion ? &plugin : nullptr;
}
