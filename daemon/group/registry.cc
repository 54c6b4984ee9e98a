#include "daemon/group/registry.h"

#include <algorithm>
#include <bit>

#include "proto/base/error.h"
#include "proto/base/socket.h"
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

std::shared_ptr<Group> Registry::holder_of(const GroupKey& key, uint64_t lineage) {
  std::unique_lock lock(mutex_);
  const auto found = by_name_.find({key, lineage});
  std::shared_ptr<Group> group = found != by_name_.end() ? found->second : nullptr;
  lock.unlock();
  return group && group->holds_name() ? group : nullptr;
}

std::unique_lock<std::mutex> Registry::turn_of(uid_t uid) {
  std::unique_lock lock(mutex_);
  std::mutex& turn = turns_[uid];
  lock.unlock();
  return std::unique_lock(turn);
}

std::vector<std::shared_ptr<Group>> Registry::namesakes_of(const GroupKey& key) {
  std::vector<std::shared_ptr<Group>> groups = list({key.uid});
  std::erase_if(groups, [&](const auto& group) { return group->key() != key; });
  return groups;
}

Result<Charge> Registry::charge_group(const GroupKey& key, bool is_for_survivors) {
  if (draining_ && (!is_for_survivors || namesakes_of(key).empty()))
    return error(Status::kDenied, "the daemon is draining, and admits no new group");
  return services_.quotas.charge(key.uid, Resource::kGroups);
}

void Registry::give_name(const std::shared_ptr<Group>& group, uint64_t lineage) {
  const std::scoped_lock lock(mutex_);
  by_name_[{group->key(), lineage}] = group;
}

std::shared_ptr<Group> Registry::add(const GroupKey& key, int world, Charge charge) {
  const Policy policy = policies_.of(key);
  const std::scoped_lock lock(mutex_);
  auto group = std::make_shared<Group>(GroupId{++last_id_}, key, world, policy, services_,
                                       std::move(charge));
  by_id_[group->id()] = group;
  services_.events.publish(api::Event::CREATED, group->describe());
  return group;
}

Result<std::shared_ptr<Group>> Registry::join(uid_t uid, const std::shared_ptr<Member>& member) {
  const GroupKey key{uid, read_text(member->join.job), read_text(member->join.group)};
  const auto turn = turn_of(uid);
  const Join& join = member->join;
  const bool is_heir = join.arrival == Arrival::kHeir;
  // Such a join may be read late, and would then spoil the next attempt.
  if (is_heir && has_hung_up(member->socket))
    return error(Status::kPeerLost, "rank {} has given up its join", join.rank);
  // No request of the old group may run once its successor has started.
  if (is_heir) {
    for (const auto& namesake : namesakes_of(key)) namesake->stop_executor_if_failed();
  }
  std::shared_ptr<Group> group = holder_of(key, join.lineage);
  // A group that grows gives its name to its successor.
  if (!group || (is_heir && !group->is_forming())) {
    group = add(key, join.world, QR_TRY(charge_group(key, is_heir && join.lineage != 0)));
    give_name(group, join.lineage);
  }
  QR_TRY(group->admit(member));
  return group;
}

Result<std::shared_ptr<Group>> Registry::adopt(uid_t uid, const std::shared_ptr<Member>& member,
                                               const Claim& claim, const Fd& page) {
  const Join& join = claim.join;
  const GroupKey key{uid, read_text(join.job), read_text(join.group)};
  const std::pair page_id{uid, QR_TRY(inode_of(page))};
  const auto turn = turn_of(uid);
  std::unique_lock lock(mutex_);
  const auto known = adopted_.find(page_id);
  std::shared_ptr<Group> group = known != adopted_.end() ? known->second : nullptr;
  lock.unlock();
  if (!group || group->is_over()) {
    Charge charge = QR_TRY(services_.quotas.charge(uid, Resource::kGroups));
    auto resources = QR_TRY(GroupResources::adopt(claim, page, policies_.of(key), uid, services_));
    group = add(key, join.world, std::move(charge));
    group->adopt(std::move(resources), claim.rounds);
    if (!holder_of(key, join.lineage)) give_name(group, join.lineage);
    lock.lock();
    adopted_[page_id] = group;
    lock.unlock();
  }
  const Result<> seated = group->readmit(member, claim);
  if (seated) return group;
  remove_if_over(group);
  return seated.error();
}

RankSet Registry::newcomers_of(const Group& group) {
  const std::shared_ptr<Group> holder = holder_of(group.key());
  const RankSet waiting = holder ? holder->waiting_newcomers() : 0;
  return waiting != 0 && std::popcount(waiting) + group.world() == holder->world() ? waiting : 0;
}

Result<std::shared_ptr<Group>> Registry::create(Caller caller, const GroupKey& key, int world,
                                                const std::optional<Policy>& policy) {
  const auto turn = turn_of(key.uid);
  if (holder_of(key)) return std::shared_ptr<Group>();
  Charge charge = QR_TRY(charge_group(key));
  if (policy) QR_TRY(policies_.set(caller, key, *policy));
  std::shared_ptr<Group> group = add(key, world, std::move(charge));
  give_name(group, 0);
  return group;
}

// In the user's turn, since an adopted group is over until its next rank is seated.
void Registry::collect(const std::shared_ptr<Group>& group) {
  if (!group->is_over()) return;
  const auto turn = turn_of(group->key().uid);
  remove_if_over(group);
}

void Registry::remove_if_over(const std::shared_ptr<Group>& group) {
  if (!group->is_over()) return;
  const std::scoped_lock lock(mutex_);
  if (by_id_.erase(group->id()) == 0) return;
  const auto is_it = [&](const auto& entry) { return entry.second == group; };
  std::erase_if(by_name_, is_it);
  std::erase_if(adopted_, is_it);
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
