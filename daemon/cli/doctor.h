#pragma once

#include <filesystem>

#include "proto/base/result.h"

namespace qr::cli {

// `qreduce doctor`: returns whether it found nothing that keeps jobs from running. `report_file`
// may be empty.
Result<bool> run_doctor(const std::filesystem::path& runtime_dir,
                        const std::filesystem::path& report_file);

}  // namespace qr::cli
