#include <dlfcn.h>
#include <link.h>

#include <cstdlib>
#include <filesystem>
#include <string_view>

#include "kernels/api/plugin.h"
#include "proto/base/error.h"
#include "proto/wire/names.h"

namespace qr {
namespace {

// Plug-ins lie in the library folder: beside libqreduce, and in ../lib from a program.
std::filesystem::path plugin_folder() {
  Dl_info ignored;
  link_map* self = nullptr;
  dladdr1(reinterpret_cast<void*>(&plugin_folder), &ignored, reinterpret_cast<void**>(&self),
          RTLD_DL_LINKMAP);
  const bool in_library = self != nullptr && self->l_name[0] != '\0';
  std::error_code unresolved;
  const auto folder =
      std::filesystem::canonical(in_library ? self->l_name : "/proc/self/exe", unresolved)
          .parent_path();
  return in_library ? folder : folder.parent_path() / "lib";
}

// The path of the vendor's library, if this process has loaded it.
std::string loaded_vendor_library(BackendKind kind) {
  struct Search {
    std::string_view part;
    const char* found = nullptr;
  } search{kind == BackendKind::kCuda ? "/libcuda.so" : "/libamdhip64"};
  const auto matches = [](dl_phdr_info* loaded, size_t, void* state) -> int {
    auto& [part, found] = *static_cast<Search*>(state);
    if (std::string_view(loaded->dlpi_name).find(part) != std::string_view::npos)
      found = loaded->dlpi_name;
    return found != nullptr ? 1 : 0;
  };
  return dl_iterate_phdr(matches, &search) != 0 ? search.found : "";
}

// The HIP plug-in is linked to no runtime. PyTorch's wheel brings its own, under another name, and
// a second one would know none of the process's memory or streams.
bool provide_hip_runtime() {
  constexpr int kFlags = RTLD_NOW | RTLD_GLOBAL;
  const std::string own = loaded_vendor_library(BackendKind::kHip);
  if (!own.empty()) return dlopen(own.c_str(), kFlags | RTLD_NOLOAD) != nullptr;
  const std::filesystem::path of_build = QR_HIP_RUNTIME;
  return dlopen(of_build.filename().c_str(), kFlags) != nullptr ||
         dlopen(of_build.c_str(), kFlags) != nullptr;
}

Result<const Plugin*> enter_plugin(void* plugin, const std::filesystem::path& path) {
  const auto entry = reinterpret_cast<PluginEntry>(dlsym(plugin, kPluginEntryName));
  const Plugin* const backend = entry != nullptr ? entry(kPluginVersion) : nullptr;
  if (backend == nullptr) {
    return error(Status::kVersionMismatch,
                 "{} is not from this build of qreduce {}; reinstall qreduce", path.native(),
                 QR_RELEASE);
  }
  return backend;
}

// A plug-in that takes the place of all installed ones, as the simulator's does. Null if none.
const char* substitute_plugin() {
  const char* const path = secure_getenv("QREDUCE_PLUGIN");
  return path != nullptr && *path != '\0' ? path : nullptr;
}

Result<const Plugin*> load_substitute(const char* path, BackendKind kind) {
  void* const plugin = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc keeps it per thread
  if (plugin == nullptr) return error(Status::kUnsupported, "QREDUCE_PLUGIN: {}", dlerror());
  const Plugin* const backend = QR_TRY(enter_plugin(plugin, path));
  if (backend->kind == kind) return backend;
  return error(Status::kUnsupported, "QREDUCE_PLUGIN names a {} back end, so there is no {} one",
               name(backend->kind), name(kind));
}

}  // namespace

Result<const Plugin*> load_plugin(BackendKind kind) {
  if (const char* const path = substitute_plugin()) return load_substitute(path, kind);
  const auto path = plugin_folder() / fmt::format("libqreduce_{}.so", name(kind));
  if (access(path.c_str(), F_OK) != 0) {
    return error(Status::kUnsupported,
                 "this installation has no {0} back end ({1} is missing); install qreduce-{0}, or "
                 "build qreduce where that toolkit is installed",
                 name(kind), path.native());
  }
  const bool has_runtime = kind != BackendKind::kHip || provide_hip_runtime();
  void* plugin = has_runtime ? dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL) : nullptr;
  if (plugin == nullptr) {
    return error(Status::kUnsupported, "the {} back end needs its vendor's driver: {}", name(kind),
                 dlerror());  // NOLINT(concurrency-mt-unsafe): glibc keeps it per thread
  }
  return enter_plugin(plugin, path);
}

Result<DaemonBackend*> load_daemon_backend(BackendKind kind) {
  return &QR_TRY(load_plugin(kind))->for_daemon;
}

Result<std::unique_ptr<Stopwatch>> make_stopwatch(BackendKind kind, int ordinal) {
  if (kind == BackendKind::kCpu) return make_cpu_stopwatch();
  return QR_TRY(load_plugin(kind))->make_stopwatch(ordinal);
}

uint64_t libraries_loaded() {
  const auto read = [](dl_phdr_info* first, size_t, void* count) -> int {
    *static_cast<uint64_t*>(count) = first->dlpi_adds;
    return 1;
  };
  uint64_t count = 0;
  dl_iterate_phdr(read, &count);
  return count;
}

bool vendor_library_is_loaded(BackendKind kind) {
  return substitute_plugin() != nullptr || !loaded_vendor_library(kind).empty();
}

}  // namespace qr
