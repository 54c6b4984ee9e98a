#pragma once

#include <string>
#include <vector>

#include "proto/result.h"

namespace qr::cli {

// `qreduce run`: returns the command's exit code.
Result<int> run(const std::vector<std::string>& command, std::vector<std::string> daemon_arguments);

}  // namespace qr::cli
