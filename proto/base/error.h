// Builds errors from format strings. Apart from result.h so that GPU compilers never see fmt.
#pragma once

#include <fmt/format.h>

#include <cerrno>
#include <system_error>

#include "proto/base/result.h"

namespace qr {

template <class... Args>
Error error(Status status, fmt::format_string<Args...> format, Args&&... args) {
  return {status, fmt::format(format, std::forward<Args>(args)...)};
}

// An errno's meaning. Where a resource limit is the cause, also that limit, its value in this
// process, and how to raise it.
std::string describe_errno(int code);

// The limits that keep this process from starting a thread or a child. Both fail with EAGAIN, which
// elsewhere means no limit.
std::string describe_thread_limits();

// As those two for std::bad_alloc and for what std::thread throws; what() for any other.
std::string describe_exception(const std::exception& failure);

// For a system call that has just failed: appends describe_errno(errno).
template <class... Args>
Error os_error(Status status, fmt::format_string<Args...> format, Args&&... args) {
  const std::string cause = describe_errno(errno);
  return {status, fmt::format(format, std::forward<Args>(args)...) + ": " + cause};
}

}  // namespace qr
