// A daemon's folder, held open: its path may come to name a new folder, with another daemon in it.
#pragma once

#include <filesystem>

#include "proto/base/fd.h"
#include "proto/base/result.h"

namespace qr::daemon {

class RuntimeFolder {
 public:
  static Result<RuntimeFolder> open(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }

  // Fails if a daemon has it. The lock ends with the process, so the sockets of a killed daemon can
  // be replaced safely.
  Result<> lock() const;
  // Whether path() still names this folder.
  bool is_in_place() const;
  // From this folder, wherever it is now. A file that is missing is no error.
  Result<> remove(const char* name) const;

 private:
  std::filesystem::path path_;
  Fd fd_;
};

}  // namespace qr::daemon
