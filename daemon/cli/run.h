#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "proto/base/result.h"

namespace qr::cli {

// `qreduce run`: returns the command's exit code.
Result<int> run(const std::vector<std::string>& command, std::vector<std::string> daemon_arguments,
                const std::vector<std::filesystem::path>& preloads);

}  // namespace qr::cli
