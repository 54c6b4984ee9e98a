#include "client/core/device_choice.h"

#include <strings.h>

#include <charconv>

namespace qr::client {
namespace {

// `name` is an ordinal, or a UUID with or without nvidia-smi's "GPU-" or "MIG-".
Result<int> find_ordinal(RankBackend& backend, const std::string& name) {
  if (name.empty()) return backend.current_gpu().value_or(0);
  int number = 0;
  const char* const end = name.data() + name.size();
  const auto parsed = std::from_chars(name.data(), end, number);
  if (parsed.ptr == end && parsed.ec == std::errc()) return number;

  const auto starts_with = [&](const char* kind) {
    return strncasecmp(name.c_str(), kind, 4) == 0;
  };
  const char* const uuid = name.c_str() + (starts_with("GPU-") || starts_with("MIG-") ? 4 : 0);
  std::string seen;
  int ordinal = 0;
  for (const GpuDescription& gpu : QR_TRY(backend.gpus())) {
    const std::string candidate = to_string(gpu.info.uuid);
    if (strcasecmp(candidate.c_str(), uuid) == 0) return ordinal;
    seen += fmt::format("{}{} ({})", seen.empty() ? "" : ", ", ordinal++, candidate);
  }
  return error(Status::kInvalidArgument, "there is no GPU {}; this process sees {}",
               in_quotes(name), seen);
}

// Null for the CPU.
Result<const Plugin*> choose_plugin(const Settings& settings) {
  if (settings.group.backend == BackendKind::kCpu) return {nullptr};
  if (settings.group.backend != BackendKind::kAuto) return load_plugin(settings.group.backend);
  const bool named = !settings.device.empty();
  for (const BackendKind kind : {BackendKind::kCuda, BackendKind::kHip}) {
    // A process that uses no GPU must not pay for starting a driver, nor lose the ability to fork.
    if (!named && !vendor_library_is_loaded(kind)) continue;
    Result<const Plugin*> plugin = load_plugin(kind);
    if (!plugin) continue;
    RankBackend& backend = (*plugin)->for_ranks;
    if (named ? backend.gpus().has_value() : backend.current_gpu().has_value()) return plugin;
  }
  if (!named) return {nullptr};
  return error(Status::kUnsupported, "device {} was asked for, but this process sees no GPU",
               in_quotes(settings.device));
}

// The plug-ins whose vendors' libraries this process has loaded. The others are null.
const std::array<const Plugin*, 2>& plugins_in_use() {
  struct Known {
    uint64_t loads = UINT64_MAX;
    std::array<const Plugin*, 2> plugins{};
  };
  thread_local Known known;
  if (const uint64_t loads = libraries_loaded(); loads != known.loads) {
    known = {loads, {}};
    for (const BackendKind kind : {BackendKind::kCuda, BackendKind::kHip}) {
      if (!vendor_library_is_loaded(kind)) continue;
      known.plugins[kind == BackendKind::kHip] = load_plugin(kind).value_or(nullptr);
    }
  }
  return known.plugins;
}

}  // namespace

bool has_gpu_driver() {
  const auto& [cuda, hip] = plugins_in_use();
  return cuda != nullptr || hip != nullptr;
}

std::optional<Home> home_of(const void* memory) {
  for (const Plugin* const plugin : plugins_in_use()) {
    if (plugin == nullptr) continue;
    if (const auto ordinal = plugin->for_ranks.gpu_holding(memory)) return Home{plugin, *ordinal};
  }
  return std::nullopt;
}

Result<ChosenDevice> open_device(const Settings& settings) {
  const Plugin* const plugin = QR_TRY(choose_plugin(settings));
  if (plugin == nullptr) return ChosenDevice{};
  const int ordinal = QR_TRY(find_ordinal(plugin->for_ranks, settings.device));
  std::unique_ptr<RankGpu> gpu = QR_TRY(plugin->for_ranks.open(ordinal));
  return ChosenDevice{plugin->kind, ordinal, std::move(gpu)};
}

}  // namespace qr::client
