#pragma once

#include "daemon/cli/run.h"

namespace qr::cli {

struct AssessOptions {
  std::filesystem::path report = "qreduce-assess";  // gets .json and .svg
  bool json = false;                                // print that in place of the table
  uint64_t skipped_calls = 0;
  uint64_t sampled_calls = 512;
  uint64_t period = 0;
};

// `qreduce assess`: runs the job, and reports on its samples. Returns the job's exit code.
Result<int> assess(const Job& job, const AssessOptions& options);

}  // namespace qr::cli
