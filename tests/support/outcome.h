// Matching a status together with its message.
#pragma once

#include <gmock/gmock.h>

#include <functional>
#include <string>

#include "qreduce.hpp"

namespace qr::test {

// "QR_TIMEOUT: the cause", or "QR_OK".
inline std::string outcome(qr_status status) {
  return status == QR_OK ? "QR_OK" : qreduce::Error(status, qr_last_error()).what();
}

inline std::string outcome(const std::function<void()>& attempt) {
  try {
    attempt();
    return outcome(QR_OK);
  } catch (const qreduce::Error& failure) {
    return failure.what();
  }
}

template <class... Phrases>
// NOLINTNEXTLINE(readability-identifier-naming): named like GoogleTest's matchers
auto FailsWith(qr_status status, const Phrases&... phrases) {
  return testing::AllOf(testing::StartsWith(qr_status_name(status)),
                        testing::HasSubstr(phrases)...);
}

}  // namespace qr::test
