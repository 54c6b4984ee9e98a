// The executors and links over which a test is repeated.
#pragma once

#include <ostream>
#include <vector>

#include "proto/wire/names.h"
#include "tests/support/backend.h"
#include "tests/support/bench.h"

namespace qr::test {

struct Way {
  qr_executor executor;
  qr_link link;

  friend std::ostream& operator<<(std::ostream& out, const Way& way) {
    return out << name(static_cast<Executor>(way.executor)) << "_"
               << name(static_cast<LinkKind>(way.link));
  }
};

inline std::vector<Way> both_executors() {
  return {{QR_EXECUTOR_INLINE, QR_LINK_AUTO}, {QR_EXECUTOR_DAEMON, QR_LINK_AUTO}};
}

inline std::vector<Way> all_ways() {
  std::vector<Way> ways = both_executors();
  if (backend_under_test() == QR_BACKEND_CPU) return ways;
  ways.push_back({QR_EXECUTOR_INLINE, QR_LINK_HOST});
  ways.push_back({QR_EXECUTOR_DAEMON, QR_LINK_HOST});
  return ways;
}

}  // namespace qr::test
