#include "daemon/service/runtime_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "proto/base/error.h"
#include "proto/wire/names.h"

namespace qr::daemon {

Result<RuntimeFolder> RuntimeFolder::open(const std::filesystem::path& path) {
  RuntimeFolder folder;
  folder.path_ = path;
  folder.fd_.reset(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!folder.fd_) return os_error(Status::kDenied, "cannot open {}", in_quotes(path.native()));
  return folder;
}

Result<> RuntimeFolder::lock() const {
  if (flock(fd_.get(), LOCK_EX | LOCK_NB) == 0) return Ok{};
  if (errno != EWOULDBLOCK)
    return os_error(Status::kUnsupported, "cannot lock {}", in_quotes(path_.native()));
  return error(Status::kDenied, "another qreduced is using {}; stop it or choose another folder",
               in_quotes(path_.native()));
}

bool RuntimeFolder::is_in_place() const {
  struct stat own{};
  struct stat named{};
  return fstat(fd_.get(), &own) == 0 && stat(path_.c_str(), &named) == 0 &&
         own.st_dev == named.st_dev && own.st_ino == named.st_ino;
}

Result<> RuntimeFolder::remove(const char* name) const {
  if (unlinkat(fd_.get(), name, 0) == 0 || errno == ENOENT) return Ok{};
  return os_error(Status::kDenied, "cannot remove {}", in_quotes((path_ / name).native()));
}

}  // namespace qr::daemon
