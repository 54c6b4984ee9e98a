// Tests of what only the CPU's inline executor has.
#pragma once

#include "tests/fault/job.h"

// NOLINTBEGIN(bugprone-macro-parentheses): it names a type
#define QR_CPU_SUITE(Suite)                                                                 \
  using Suite = FaultTest;                                                                  \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::Values(Way{QR_EXECUTOR_INLINE, QR_LINK_AUTO}), \
                           testing::PrintToStringParamName())
// NOLINTEND(bugprone-macro-parentheses)

namespace qr::test {

inline std::string attempt(const qreduce::Communicator& comm, const qr_call& call) {
  return outcome([&] { comm.submit(call); });
}

}  // namespace qr::test
