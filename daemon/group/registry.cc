#include "daemon/group/registry.h"

#include "proto/base/error.h"
#include "proto/base/text_field.h"

namespace qr::daemon {

void Traffic::add(const api::Group& group) {
  for (const api::Rank& rank : group.ranks()) {
    calls += static_cast<double>(rank.calls());
    bytes += static_cast<double>(rank.bytes());
    saved_bytes += static_cast<double>(rank.saved_bytes());
  }
}

Registry::Census Registry::census() {
  const std::scoped_lock lock(mutex_);
  Census census{of_removed_groups_, {}};
  for (const auto& [id, group] : by_id_) census.groups.push_back(group);
  return census;
}

std::shared_ptr<Group> Registry::holder_of(const GroupKey& key) {
  std::unique_lock lock(mutex_);
  const auto found = by_key_.find(key);
  std::shared_ptr<Group> group = found != by_key_.end() ? found->second : nullptr;
  lock.unlock();
  return group && group->holds_name() ? group : nullptr;
}

std::unique_lock<std::mutex> Registry::turn_of(uid_t uid) {
  std::unique_lock lock(mutex_);
  std::mutex& turn = turns_[uid];
  lock.unlock();
  return std::unique_lock(turn);
}

Result<Charge> Registry::charge_group(uid_t uid) {
  if (draining_) return error(Status::kDenied, "the daemon is draining, and admits no new group");
  return services_.quotas.charge(uid, Resource::kGroups);
}

std::shared_ptr<Group> Registry::add(const GroupKey& key, int world, Charge charge) {
  const Policy policy = policies_.of(key);
  const std::scoped_lock lock(mutex_);
  auto group = std::make_shared<Group>(GroupId{++last_id_}, key, world, policy, services_,
                                       std::move(charge));
  by_id_[group->id()] = by_key_[key] = group;
  services_.events.publish(api::Event::CREATED, group->describe());
  return group;
}

Result<std::shared_ptr<Group>> Registry::join(uid_t uid, const std::shared_ptr<Member>& member) {
  const GroupKey key{uid, read_text(member->join.job), read_text(member->join.group)};
  const auto turn = turn_of(uid);
  std::shared_ptr<Group> group = holder_of(key);
  if (!group) group = add(key, member->join.world, QR_TRY(charge_group(uid)));
  QR_TRY(group->admit(member));
  return group;
}

Result<std::shared_ptr<Group>> Registry::create(Caller caller, const GroupKey& key, int world,
                                                const std::optional<Policy>& policy) {
  const auto turn = turn_of(key.uid);
  if (holder_of(key)) return std::shared_ptr<Group>();
  Charge charge = QR_TRY(charge_group(key.uid));
  if (policy) QR_TRY(policies_.set(caller, key, *policy));
  return add(key, world, std::move(charge));
}

void Registry::collect(const std::shared_ptr<Group>& group) {
  if (!group->is_over()) return;
  const std::scoped_lock lock(mutex_);
  if (by_id_.erase(group->id()) == 0) return;
  if (const auto named = by_key_.find(group->key());
      named != by_key_.end() && named->second == group) {
    by_key_.erase(named);
  }
  api::Group last = group->describe();
  of_removed_groups_[last.uid()].add(last);
  services_.events.publish(api::Event::REMOVED, std::move(last));
}

std::vector<std::shared_ptr<Group>> Registry::list(Caller caller) {
  const std::scoped_lock lock(mutex_);
  std::vector<std::shared_ptr<Group>> groups;
  for (const auto& [id, group] : by_id_) {
    if (caller.may_act_for(group->key().uid)) groups.push_back(group);
  }
  return groups;
}

std::shared_ptr<Group> Registry::find(Caller caller, GroupId id) {
  const std::scoped_lock lock(mutex_);
  const auto found = by_id_.find(id);
  if (found == by_id_.end() || !caller.may_act_for(found->second->key().uid)) return nullptr;
  return found->second;
}

}  // namespace qr::daemon
