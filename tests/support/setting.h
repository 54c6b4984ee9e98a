#pragma once

#include <cstdint>
#include <cstdlib>
#include <string>

namespace qr::test {

inline uint64_t setting(const char* variable, uint64_t usual) {
  const char* const value = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe)
  return value != nullptr ? std::stoull(value) : usual;
}

}  // namespace qr::test
