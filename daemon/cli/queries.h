// The commands that ask a running daemon something, and print its answer.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "proto/result.h"

namespace qr::cli {

struct QueryOptions {
  std::filesystem::path runtime_dir;
  bool json = false;
};

struct AbortTarget {
  std::string group;  // a name; or, if no group has that name, an id
  std::optional<std::string> job;
  std::optional<uint64_t> id;
  std::string reason;
};

Result<> show_status(const QueryOptions& options);
Result<> show_groups(const QueryOptions& options);
Result<> show_topology(const QueryOptions& options);
Result<> abort_group(const QueryOptions& options, const AbortTarget& target);

}  // namespace qr::cli
