// The commands that ask a running daemon something, and print its answer.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "proto/base/result.h"

namespace qr::cli {

struct QueryOptions {
  std::filesystem::path runtime_dir;
  bool json = false;
};

class ControlClient;

struct Target {
  std::string group;  // a name or an id
  std::optional<std::string> job;
  std::optional<uint64_t> id;
};

Result<uint64_t> find_group(const ControlClient& client, const Target& target);

Result<> show_status(const QueryOptions& options);
Result<> show_groups(const QueryOptions& options);
Result<> show_topology(const QueryOptions& options);
Result<> abort_group(const QueryOptions& options, const Target& target, const std::string& reason);
Result<> drain(const QueryOptions& options, bool resumes, bool waits);
Result<> reload(const QueryOptions& options);

}  // namespace qr::cli
