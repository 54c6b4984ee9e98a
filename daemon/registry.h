// All groups of the daemon, by id and by name.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "daemon/group.h"

namespace qr::daemon {

class Registry {
 public:
  explicit Registry(Services& services) : services_(services) {}

  // The first rank to join a name creates its group.
  Result<std::shared_ptr<Group>> join(uid_t uid, const std::shared_ptr<Member>& member);
  // Null if a group holds this name already.
  Result<std::shared_ptr<Group>> create(const GroupKey& key, int world, const Policy& policy);
  // Forgets the group if it is over. Its memory is freed with the last pointer to it.
  void collect(const std::shared_ptr<Group>& group);

  // These show only what the caller may see.
  std::vector<std::shared_ptr<Group>> list(Caller caller);
  std::shared_ptr<Group> find(Caller caller, GroupId id);

  bool draining() const { return draining_; }
  void set_draining(bool draining) { draining_ = draining; }

 private:
  std::shared_ptr<Group> holder_of(const GroupKey& key);
  Result<std::shared_ptr<Group>> add(const GroupKey& key, int world, const Policy& policy);

  Services& services_;
  std::atomic<bool> draining_ = false;

  std::mutex mutex_;
  uint64_t last_id_ = 0;
  std::map<GroupId, std::shared_ptr<Group>> by_id_;
  std::map<GroupKey, std::shared_ptr<Group>> by_key_;
};

}  // namespace qr::daemon
