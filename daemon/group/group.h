// One group's members, and its rounds: requests that are answered once every rank has made them.
// Threads of both the attach and the control socket call it. No method waits for a rank.
#pragma once

#include <mutex>
#include <optional>

#include "daemon/group/group_resources.h"
#include "daemon/group/replies.h"

namespace qr::daemon {

enum class GroupId : uint64_t {};

struct GroupKey {
  uid_t uid;
  std::string job;
  std::string name;

  auto operator<=>(const GroupKey&) const = default;
};

// A rank's connection.
struct Member {
  Fd socket;
  Fd pidfd;
  pid_t pid;
  Join join;
  Charge charge;
  // What came with its latest request that is answered. Only its own thread may close it.
  std::vector<Fd> attached{};
};

class Group {
 public:
  Group(GroupId id, GroupKey key, int world, const Policy& policy, Services& services,
        Charge charge);

  GroupId id() const { return id_; }
  const GroupKey& key() const { return key_; }
  int world() const { return world_; }

  // Whether joins by this name still go to this group. False once it has failed or lost a rank.
  bool holds_name();
  // Whether the group has given up its name and has no connected ranks, and so can be removed.
  bool is_over();

  Result<> admit(const std::shared_ptr<Member>& member);
  // The caller must close what `fds` holds afterwards.
  void handle(int rank, const Request& request, std::vector<Fd>& fds);
  void disconnect(int rank);

  // Whether some ranks have yet to join.
  bool is_forming();
  // The ranks that wait in a forming group for another group to grow by them.
  RankSet waiting_newcomers();
  // What a round of kNewcomers is answered with.
  void set_newcomers(RankSet newcomers) { newcomers_ = newcomers; }

  // For a group that an earlier daemon served. An error is only for the rank that caused it, which
  // may try again.
  void adopt(std::unique_ptr<GroupResources> resources, uint64_t rounds);
  Result<> readmit(const std::shared_ptr<Member>& member, const Claim& claim);
  Result<> hold(int rank, const Holding& holding, std::span<const Fd> fds);
  void resume(int rank);

  void abort(std::string_view reason);
  // Returns when the request in hand has ended.
  void stop_executor_if_failed();
  // The daemon is about to exit. Fails the group if it needs one, and the next cannot serve it.
  void lose_daemon();

  api::Group describe();
  // Like describe(), plus each rank's most recent calls.
  api::Group inspect();

 private:
  enum class Seat : uint8_t {
    kEmpty,
    kClaimed,  // the rank is bringing its holdings
    kTaken,
    kVacated
  };

  RankSet ranks_in(Seat seat) const;
  RankSet waiting_ranks() const;
  bool has_failed();
  bool holds_name_locked();
  void fail(const Failure& failure);
  void lose(int rank);

  void welcome();
  void connect(int rank, ConnectionId id);
  void finish_round();
  Result<Granted> serve_round();
  Result<Granted> pass_exports_round();
  Result<Granted> inherit_round();
  Result<> check_peer_is_back(int peer) const;
  void refuse_waiting(const Error& reason);
  Reply reply_with(const Granted& granted) const;
  void grant_to_waiting(const Granted& granted);
  void withdraw(const Granted& granted, const Error& reason);
  void give_up(int rank);

  api::Group describe_locked();
  RankSet awaited_ranks() const;

  struct Rank {
    Seat seat = Seat::kEmpty;
    std::shared_ptr<Member> member;  // while the seat is taken
    pid_t pid = 0;
    DeviceInfo device{};
    bool waiting = false;  // for a reply
    Request request{};
  };

  const GroupId id_;
  const GroupKey key_;
  const int world_;
  const Policy policy_;
  Services& services_;
  const Charge charge_;

  std::mutex mutex_;
  std::vector<Rank> ranks_;
  std::optional<Failure> failure_;
  std::unique_ptr<GroupResources> resources_;  // once all ranks have joined
  bool has_heirs_ = false;
  bool has_stopped_ = false;               // the daemon is exiting
  std::optional<uint64_t> adopted_after_;  // that many rounds
  std::atomic<RankSet> newcomers_ = 0;
};

}  // namespace qr::daemon
