#pragma once

#include <filesystem>

namespace qr::cli {

// `qreduce doctor`: returns whether it found nothing that keeps jobs from running.
bool run_doctor(const std::filesystem::path& runtime_dir);

}  // namespace qr::cli
