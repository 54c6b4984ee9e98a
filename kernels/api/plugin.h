// A GPU back end is a plug-in, so that qreduce runs where its vendor's libraries are missing.
#pragma once

#include "kernels/api/daemon.h"
#include "kernels/api/rank.h"
#include "kernels/api/stopwatch.h"

namespace qr {

struct Plugin {
  BackendKind kind;
  RankBackend& for_ranks;
  DaemonBackend& for_daemon;
  Result<std::unique_ptr<Stopwatch>> (*make_stopwatch)(int ordinal);
};

// Loads it on first use. It lives as long as the process. `kind` is not the CPU.
Result<const Plugin*> load_plugin(BackendKind kind);

// Whether this process has loaded the vendor's library, as any process that uses such a GPU has.
bool vendor_library_is_loaded(BackendKind kind);

// Rises whenever this process loads a library.
uint64_t libraries_loaded();

// A plug-in's one exported function. It returns null unless `version` is its own kPluginVersion.
inline constexpr const char* kPluginEntryName = "qr_plugin_backend";
using PluginEntry = const Plugin* (*)(const char* version);

// Raise the number whenever an interface in this folder, or the kernel table, changes.
inline constexpr const char* kPluginVersion = QR_RELEASE " interface 4";

}  // namespace qr
