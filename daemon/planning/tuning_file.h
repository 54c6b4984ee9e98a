// The file that `qreduce tune` writes and the daemon reads. docs/tuning.md gives its format.
#pragma once

#include <filesystem>
#include <map>

#include "daemon/planning/tuning.h"

namespace qr::daemon {

using TuningTable = std::map<Setting, Tuning>;

// Empty if this user has no home folder.
std::filesystem::path default_tuning_file();

// A missing file is an empty table, unless it is `required`.
Result<TuningTable> read_tuning_file(const std::filesystem::path& path, bool required);

// Replaces the file atomically.
Result<> write_tuning_file(const std::filesystem::path& path, const TuningTable& table);

}  // namespace qr::daemon
