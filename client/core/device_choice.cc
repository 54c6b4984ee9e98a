#include "client/core/device_choice.h"

#include <strings.h>

#include <charconv>

namespace qr::client {
namespace {

// `name` is an ordinal, or a UUID with or without nvidia-smi's "GPU-" or "MIG-".
Result<int> find_ordinal(Backend& backend, const std::string& name) {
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

Result<Backend*> choose_backend(const Settings& settings) {
  if (settings.group.backend != BackendKind::kAuto) return load_backend(settings.group.backend);
  const bool named = !settings.device.empty();
  for (const BackendKind kind : {BackendKind::kCuda, BackendKind::kHip}) {
    // A process that uses no GPU must not pay for starting a driver, nor lose the ability to fork.
    if (!named && !vendor_library_is_loaded(kind)) continue;
    Result<Backend*> backend = load_backend(kind);
    if (!backend) continue;
    if (named ? static_cast<bool>((*backend)->gpus()) : (*backend)->current_gpu().has_value()) {
      return backend;
    }
  }
  if (!named) return load_backend(BackendKind::kCpu);
  return error(Status::kUnsupported, "device {} was asked for, but this process sees no GPU",
               in_quotes(settings.device));
}

}  // namespace

Home home_of(const void* memory) {
  struct Known {
    uint64_t loads = UINT64_MAX;
    std::array<Backend*, 2> backends{};
  };
  thread_local Known known;
  if (const uint64_t loads = libraries_loaded(); loads != known.loads) {
    known = {loads, {}};
    for (const BackendKind kind : {BackendKind::kCuda, BackendKind::kHip}) {
      if (!vendor_library_is_loaded(kind)) continue;
      if (const auto loaded = load_backend(kind))
        known.backends[kind == BackendKind::kHip] = *loaded;
    }
  }
  for (Backend* const backend : known.backends) {
    if (backend == nullptr) continue;
    if (const auto ordinal = backend->gpu_holding(memory)) return {backend, *ordinal};
  }
  return {*load_backend(BackendKind::kCpu), -1};
}

Result<ChosenDevice> open_device(const Settings& settings) {
  Backend& backend = *QR_TRY(choose_backend(settings));
  const int ordinal =
      backend.kind() == BackendKind::kCpu ? -1 : QR_TRY(find_ordinal(backend, settings.device));
  return ChosenDevice{backend.kind(), ordinal, QR_TRY(backend.open(ordinal))};
}

}  // namespace qr::client
