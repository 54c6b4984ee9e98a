// Reads environment variables, in the same way for the library and the drop-ins.
#pragma once

#include <strings.h>

#include <array>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <string_view>

namespace qr {

// Empty if it is not set.
inline std::string_view variable(const char* name) {
  const char* const value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): we never set one
  return value != nullptr ? value : "";
}

// Pairs of words: false at the even indices, true at the odd.
inline constexpr std::array kSwitchWords{"0", "1", "false", "true", "no", "yes", "off", "on"};

// Off if it is not set. Empty if its value is none of kSwitchWords.
inline std::optional<bool> switch_variable(const char* name) {
  const char* const value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  if (value == nullptr || value[0] == '\0') return false;
  for (size_t i = 0; i < kSwitchWords.size(); ++i) {
    if (strcasecmp(kSwitchWords[i], value) == 0) return i % 2 == 1;
  }
  return std::nullopt;
}

// About 49 days, which stands for no timeout.
inline constexpr uint32_t kNoDeadlineMs = UINT32_MAX;

// The drop-ins' timeout_ms option: as in MPI and NCCL, no timeout unless the user sets one.
inline uint32_t drop_in_timeout_ms() {
  return variable("QREDUCE_TIMEOUT_MS").empty() ? kNoDeadlineMs : 0;
}

}  // namespace qr
