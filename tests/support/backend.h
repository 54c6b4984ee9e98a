#pragma once

#include <cstdlib>

#include "proto/wire/names.h"
#include "qreduce.h"
#include "tests/support/must.h"

namespace qr::test {

// The back end that QREDUCE_BACKEND names; the CPU if none.
inline qr_backend backend_under_test() {
  const char* const wanted = std::getenv("QREDUCE_BACKEND");  // NOLINT(concurrency-mt-unsafe)
  return static_cast<qr_backend>(
      must(parse<BackendKind>(wanted != nullptr ? wanted : "cpu", "QREDUCE_BACKEND")));
}

// The exit code by which a test program tells CTest that it skipped.
inline constexpr int kSkipped = 77;

}  // namespace qr::test
