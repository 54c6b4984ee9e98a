// A daemon's runtime folder. It is held open, since the path may later be replaced by a new folder
// that belongs to another daemon.
#pragma once

#include <filesystem>

#include "proto/base/fd.h"
#include "proto/base/result.h"

namespace qr::daemon {

class RuntimeFolder {
 public:
  static Result<RuntimeFolder> open(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }

  // Fails if another daemon holds the lock. The lock ends with the process, so the sockets of a
  // killed daemon can be replaced safely.
  Result<> lock() const;
  // Whether path() still names this folder.
  bool is_in_place() const;
  // Removes a file from this folder, even if the folder has moved. A missing file is no error.
  Result<> remove(const char* name) const;

 private:
  std::filesystem::path path_;
  Fd fd_;
};

}  // namespace qr::daemon
