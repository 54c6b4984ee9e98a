#include "daemon/service/quotas.h"

#include <spdlog/spdlog.h>

#include <bit>

#include "daemon/service/headroom.h"
#include "proto/base/error.h"
#include "proto/base/limits.h"

namespace qr::daemon {
namespace {

struct Limit {
  const char* key;  // in the config file
  uint64_t value;
  uint64_t unit;
};

Limit limit_of(const Quota& quota, Resource resource) {
  if (resource == Resource::kMemory) return {"memory_mib", quota.memory_mib, kMiB};
  if (resource == Resource::kGroups) return {"groups", quota.groups, 1};
  if (resource == Resource::kBuffers) return {"buffers", quota.buffers, 1};
  if (resource == Resource::kPolicies) return {"policies", quota.policies, 1};
  return {"connections", quota.connections, 1};
}

// Descriptors needed besides the connection: a rank's pidfd, the socket pair to gRPC, or a memfd.
int descriptors_for(Resource resource) {
  if (resource == Resource::kControlConnections) return 2;
  return resource == Resource::kRankConnections || resource == Resource::kMemory ? 1 : 0;
}

Result<> require_headroom(Resource resource, uint64_t amount) {
  if (const int count = descriptors_for(resource); count != 0) QR_TRY(require_descriptors(count));
  return require_memory(Reserve::kAfterGrant, 0, resource == Resource::kMemory ? amount : 0);
}

}  // namespace

void Quotas::adopt(QuotaTable table) {
  const std::scoped_lock lock(mutex_);
  table_ = std::move(table);
}

Result<Charge> Quotas::charge(uid_t uid, Resource resource, uint64_t amount) {
  std::unique_lock lock(mutex_);
  const auto own = table_.of_users.find(uid);
  const auto [key, value, unit] =
      limit_of(own != table_.of_users.end() ? own->second : table_.usual, resource);
  uint64_t& held = held_[{uid, resource}];
  if (held + amount > value * unit) {
    // Log only the 1st, 2nd, 4th, 8th... refusal, so that no user fills the log.
    if (const uint64_t count = ++refusals_[{uid, key}]; std::has_single_bit(count)) {
      spdlog::warn("event=past_quota uid={} quota={} limit={} refusals={}", uid, key, value, count);
    }
    return error(
        resource == Resource::kMemory ? Status::kOutOfMemory : Status::kDenied,
        "the daemon's quota for uid {} is {} = {}; that user holds {} and asked for {} more", uid,
        key, value, held / unit, ceil_div(amount, unit));
  }
  held += amount;
  lock.unlock();
  Charge charge(nullptr, [this, &held, amount](void*) {
    const std::scoped_lock returning(mutex_);
    held -= amount;
  });
  QR_TRY(require_headroom(resource, amount));
  return charge;
}

Quotas::Refusals Quotas::refusals() {
  const std::scoped_lock lock(mutex_);
  return refusals_;
}

}  // namespace qr::daemon
