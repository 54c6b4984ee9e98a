// The policies that bind groups by name. Each outlives its groups, until it is removed.
#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "daemon/group/group.h"

namespace qr::daemon {

Result<Policy> read_policy(const api::Policy& given);
api::Policy to_message(const Policy& policy);

class Policies {
 public:
  explicit Policies(Quotas& quotas) : quotas_(quotas) {}

  // One that leaves every choice to the ranks, if the name has none.
  Policy of(const GroupKey& key);
  // Replaces the name's policy. One that leaves every choice to the ranks removes it.
  Result<> set(Caller caller, const GroupKey& key, const Policy& policy);
  // Empty if the name has none.
  Result<std::optional<api::NamedPolicy>> remove(Caller caller, const GroupKey& key);
  Result<api::ListPoliciesResponse> list(Caller caller);

 private:
  struct Entry {
    Policy policy;
    uid_t author;
    Charge charge;
  };

  static Result<> check_may_change(Caller caller, const GroupKey& key, const Entry& entry);
  static api::NamedPolicy describe(const GroupKey& key, const Entry& entry);

  Quotas& quotas_;
  std::mutex mutex_;
  std::map<GroupKey, Entry> by_key_;
};

}  // namespace qr::daemon
