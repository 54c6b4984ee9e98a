// The commands for the policies that were set over gRPC.
#pragma once

#include <sys/types.h>

#include "daemon/cli/queries.h"

namespace qr::cli {

struct PolicyName {
  std::string group;
  std::string job;
  std::optional<uid_t> uid;  // the caller's, if empty
};

Result<> show_policies(const QueryOptions& options);
Result<> remove_policy(const QueryOptions& options, const PolicyName& name);

}  // namespace qr::cli
