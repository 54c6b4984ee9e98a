// What each user may hold, and holds.
#pragma once

#include <sys/types.h>

#include <array>
#include <map>
#include <memory>
#include <mutex>

#include "proto/base/result.h"

namespace qr::daemon {

// The two sockets count apart, so that a user whose ranks fill the quota can still abort them.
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

// The amount is given back with the last copy.
using Charge = std::shared_ptr<void>;

class Quotas {
 public:
  using Refusals = std::map<std::pair<uid_t, std::string>, uint64_t>;  // by user and key

  // What users hold beyond it is left to them.
  void adopt(QuotaTable table);
  // It also refuses what would take the daemon too near one of the system's limits.
  Result<Charge> charge(uid_t uid, Resource resource, uint64_t amount = 1);
  Refusals refusals();

 private:
  std::mutex mutex_;
  QuotaTable table_;
  std::map<std::pair<uid_t, Resource>, uint64_t> held_;
  Refusals refusals_;
};

}  // namespace qr::daemon
