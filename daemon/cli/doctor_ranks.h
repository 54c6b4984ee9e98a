// Runs one of the doctor's checks, with a qreduce-doctor-rank on each device.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "proto/base/result.h"

namespace qr::cli {

// Returns the lines with which the ranks answered. client/tools/doctor/rank.cc names the checks.
Result<std::vector<std::string>> run_check(const char* check,
                                           const std::filesystem::path& runtime_dir,
                                           const std::string& backend,
                                           const std::vector<std::string>& devices);

}  // namespace qr::cli
