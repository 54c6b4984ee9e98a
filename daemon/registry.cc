#include "daemon/registry.h"

#include "proto/error.h"
#include "proto/text_field.h"

namespace qr::daemon {

std::shared_ptr<Group> Registry::holder_of(const GroupKey& key) {
  const auto found = by_key_.find(key);
  return found != by_key_.end() && found->second->holds_name() ? found->second : nullptr;
}

Result<std::shared_ptr<Group>> Registry::add(const GroupKey& key, int world, const Policy& policy) {
  if (draining_) return error(Status::kDenied, "the daemon is draining, and admits no new group");
  auto group = std::make_shared<Group>(GroupId{++last_id_}, key, world, policy, services_);
  by_id_[group->id()] = by_key_[key] = group;
  services_.events.publish(api::Event::CREATED, group->describe());
  return group;
}

Result<std::shared_ptr<Group>> Registry::join(uid_t uid, const std::shared_ptr<Member>& member) {
  const GroupKey key{uid, read_text(member->join.job), read_text(member->join.group)};
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<Group> group = holder_of(key);
  if (!group) group = QR_TRY(add(key, member->join.world, {}));
  QR_TRY(group->admit(member));
  return group;
}

Result<std::shared_ptr<Group>> Registry::create(const GroupKey& key, int world,
                                                const Policy& policy) {
  const std::scoped_lock lock(mutex_);
  if (holder_of(key)) return std::shared_ptr<Group>();
  return add(key, world, policy);
}

void Registry::collect(const std::shared_ptr<Group>& group) {
  if (!group->is_over()) return;
  const std::scoped_lock lock(mutex_);
  if (by_id_.erase(group->id()) == 0) return;
  if (const auto named = by_key_.find(group->key());
      named != by_key_.end() && named->second == group) {
    by_key_.erase(named);
  }
  services_.events.publish(api::Event::REMOVED, group->describe());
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
