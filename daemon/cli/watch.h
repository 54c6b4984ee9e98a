// `qreduce top` and `inspect`, which compare snapshots of groups to see who waits for whom.
#pragma once

#include "daemon/cli/queries.h"

namespace qr::cli {

struct TopOptions {
  double interval_seconds = 1;
  uint64_t count = 0;  // of screens; 0: until interrupted on a terminal, else one
};

Result<> show_top(const QueryOptions& options, const TopOptions& top);

// All groups, if the target names none.
Result<> inspect(const QueryOptions& options, const Target& target);

}  // namespace qr::cli
