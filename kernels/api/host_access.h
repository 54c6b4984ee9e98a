// Asks the kernel whether an address is host memory, without touching it.
#pragma once

#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <optional>

namespace qr {

// Empty where a seccomp profile forbids the question.
inline std::optional<bool> cpu_can_read(const std::byte* address) {
  std::byte copy{};
  const iovec to{&copy, 1};
  const iovec from{const_cast<std::byte*>(address), 1};
  if (process_vm_readv(getpid(), &to, 1, &from, 1, 0) == 1) return true;
  return errno == EFAULT ? std::optional(false) : std::nullopt;
}

}  // namespace qr
