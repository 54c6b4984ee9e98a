#include "daemon/service/standard_streams.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>

#include "proto/base/error.h"

namespace qr {

Result<> fill_closed_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0 && open("/dev/null", O_RDONLY | O_CLOEXEC) != stream)
      return os_error(Status::kDenied, "cannot open /dev/null");
  }
  return Ok{};
}

Result<> flush_output() {
  if (std::fflush(stdout) != 0) return os_error(Status::kDenied, "cannot write standard output");
  if (std::ferror(stdout) != 0) return error(Status::kDenied, "cannot write standard output");
  return Ok{};
}

}  // namespace qr
