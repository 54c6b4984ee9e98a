// Per-user resource limits, and each user's current usage.
#pragma once

#include <sys/types.h>

#include <array>
#include <map>
#include <memory>
#include <mutex>

#include "proto/base/result.h"

namespace qr::daemon {

// Attach and control connections are counted separately, so that a user whose ranks fill the quota
// can still abort them.
enum class Resource : uint8_t {
  kMemory,
  kGroups,
  kBuffers,
  kPolicies,
  kRankConnections,
  kControlConnections
};

struct Quota {
  uint64_t memory_mib = 1U << 30;
  uint64_t groups = 1024;
  uint64_t buffers = 4096;  // each costs the daemon descriptors and a mapping
  uint64_t connections = 2048;
  uint64_t policies = 65536;  // a scheduler may never remove them; each is under 1 KiB
};

struct QuotaTable {
  Quota usual;
  std::map<uid_t, Quota> of_users;
};

// A claim on a quota, which is released when the last copy is destroyed.
using Charge = std::shared_ptr<void>;

class Quotas {
 public:
  using Refusals = std::map<std::pair<uid_t, std::string>, uint64_t>;  // by user and key

  // Replaces the limits. Users keep what they already hold, even above the new limits.
  void adopt(QuotaTable table);
  // Also fails if the request would take the daemon too near one of the system's limits.
  Result<Charge> charge(uid_t uid, Resource resource, uint64_t amount = 1);
  Refusals refusals();

 private:
  std::mutex mutex_;
  QuotaTable table_;
  std::map<std::pair<uid_t, Resource>, uint64_t> held_;
  Refusals refusals_;
};

}  // namespace qr::daemon
