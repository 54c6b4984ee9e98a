// A qreduced for one job: it lives in a fresh folder, and ends with this object or this process.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "proto/base/fd.h"
#include "proto/base/result.h"

namespace qr::cli {

class PrivateDaemon {
 public:
  // Returns when the daemon is ready. `program` is looked up in this executable's folder.
  static Result<std::unique_ptr<PrivateDaemon>> start(std::vector<std::string> arguments,
                                                      const char* program = "qreduced");

  explicit PrivateDaemon(std::filesystem::path folder) : folder_(std::move(folder)) {}
  PrivateDaemon(const PrivateDaemon&) = delete;
  PrivateDaemon& operator=(const PrivateDaemon&) = delete;
  ~PrivateDaemon();

  const std::filesystem::path& folder() const { return folder_; }
  pid_t pid() const { return pid_; }

 private:
  const std::filesystem::path folder_;
  pid_t pid_ = -1;
  Fd pidfd_;
};

}  // namespace qr::cli
