// `qreduce tune`.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "proto/base/result.h"

namespace qr::cli {

struct TuneOptions {
  std::filesystem::path file;
  std::string backend = "auto";
  std::string executor = "auto";
  std::string link = "auto";
  std::vector<int> worlds;  // empty: chosen by the number of GPUs or cores
  bool verbose = false;
};

Result<> tune(const TuneOptions& options);

}  // namespace qr::cli
