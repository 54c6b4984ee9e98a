// Builds errors from format strings. Apart from result.h so that GPU compilers never see fmt.
#pragma once

#include <fmt/format.h>

#include <cerrno>
#include <system_error>

#include "proto/result.h"

namespace qr {

template <class... Args>
Error error(Status status, fmt::format_string<Args...> format, Args&&... args) {
  return {status, fmt::format(format, std::forward<Args>(args)...)};
}

// For a system call that has just failed: appends errno's meaning.
template <class... Args>
Error os_error(Status status, fmt::format_string<Args...> format, Args&&... args) {
  const std::string cause = std::generic_category().message(errno);
  return {status, fmt::format(format, std::forward<Args>(args)...) + ": " + cause};
}

}  // namespace qr
