// Builds errors from format strings. Separate from result.h so that GPU compilers never see fmt.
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

// Like strerror. If a resource limit is the cause, also names the limit, its value in this process,
// and how to raise it.
std::string describe_errno(int code);

// Describes the limits that can make pthread_create or fork fail with EAGAIN. Not part of
// describe_errno(), since EAGAIN from other calls has nothing to do with limits.
std::string describe_thread_limits();

// Names the limit behind a std::bad_alloc or a std::thread failure; otherwise returns what().
std::string describe_exception(const std::exception& failure);

// For a system call that has just failed: appends describe_errno(errno).
template <class... Args>
Error os_error(Status status, fmt::format_string<Args...> format, Args&&... args) {
  const std::string cause = describe_errno(errno);
  return {status, fmt::format(format, std::forward<Args>(args)...) + ": " + cause};
}

}  // namespace qr
