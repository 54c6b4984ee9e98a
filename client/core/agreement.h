// One rank's part in the agreement on who survives. It needs only the old group's page.
#pragma once

#include "client/core/watcher.h"
#include "proto/shared/succession.h"

namespace qr::client {

class Agreement {
 public:
  Agreement(ControlBlock& control, const Watcher& watcher)
      : control_(control),
        watcher_(watcher),
        shared_(succession_of(control.page(), control.world())) {}

  // Peers wait no longer for this rank.
  void withdraw();

  // Enters the first attempt that has not been abandoned.
  Result<> vote(RankSet drop);
  uint64_t attempt() const { return attempt_; }
  // The error is kExcluded unless this rank is among them.
  Result<RankSet> await_members(std::chrono::milliseconds patience, const WaitHook& hook);
  // An error once the members' join cannot succeed.
  Result<> check_members() const;
  // Whether all members go on in the new group, or none. The first to say decides.
  bool commit(bool has_joined);
  // The least of the members'.
  uint64_t completed_calls() const;
  // As this rank voted: the daemon may finish a call afterwards.
  uint64_t own_completed_calls() const { return load_acquire(own().completed_calls); }

  // As check_members() and commit(), for the group's growth of this number, from 1.
  Result<> check_growth(uint64_t number) const;
  bool commit_growth(uint64_t number, bool has_joined);

 private:
  Ballot& own() const { return shared_.ballots[control_.rank()]; }
  Attempt& current() const { return shared_.attempts[attempt_ - 1]; }
  RankSet gone() const;
  RankSet blamed_for(Status status) const;
  void wake_all() const;

  ControlBlock& control_;
  const Watcher& watcher_;
  Succession& shared_;
  uint64_t attempt_ = 1;
};

Error excluded(int rank);
Error growth_given_up();

}  // namespace qr::client
