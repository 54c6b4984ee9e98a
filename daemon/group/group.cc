#include "daemon/group/group.h"

#include <algorithm>
#include <bit>
#include <thread>

#include "daemon/service/headroom.h"
#include "proto/base/error.h"
#include "proto/base/socket.h"
#include "proto/base/text_field.h"
#include "proto/wire/names.h"

namespace qr::daemon {
namespace {

using namespace std::chrono_literals;

// How long to retry a reply on ETOOMANYREFS: descriptors count against a limit until received.
constexpr auto kTransitWait = 250ms;

// Returns an errno.
int send_grant(const Fd& socket, const Reply& reply, std::span<const int> fds,
               Clock::time_point deadline) {
  while (!send_reply(socket, reply, fds)) {
    if (const int code = errno; code != ETOOMANYREFS || Clock::now() > deadline) return code;
    std::this_thread::sleep_for(1ms);
  }
  return 0;
}

// Any other error of a send means that the rank has gone.
bool is_shortage(int code) { return code == ETOOMANYREFS || code == ENOMEM || code == ENOBUFS; }

const char* describe_round(RequestKind kind) {
  if (kind == RequestKind::kNewcomers) return "ask for newcomers";
  return kind == RequestKind::kAgree || kind == RequestKind::kInherit ? "take the same step"
                                                                      : "allocate a buffer";
}

}  // namespace

Group::Group(GroupId id, GroupKey key, int world, const Policy& policy, Services& services,
             Charge charge)
    : id_(id),
      key_(std::move(key)),
      world_(world),
      policy_(policy),
      services_(services),
      charge_(std::move(charge)),
      ranks_(world) {}

RankSet Group::ranks_in(Seat seat) const {
  RankSet ranks = 0;
  for (int rank = 0; rank < world_; ++rank) {
    if (ranks_[rank].seat == seat) ranks |= RankSet{1} << rank;
  }
  return ranks;
}

RankSet Group::waiting_ranks() const {
  RankSet ranks = 0;
  for (int rank = 0; rank < world_; ++rank) {
    if (ranks_[rank].waiting) ranks |= RankSet{1} << rank;
  }
  return ranks;
}

// Also checks the group page: ranks and kernels record failures there without telling the daemon.
bool Group::has_failed() {
  if (!failure_ && resources_) {
    if (const auto raised = resources_->control().failure()) fail(*raised);
  }
  return failure_.has_value();
}

void Group::fail(const Failure& failure) {
  if (failure_) return;
  if (resources_) resources_->control().raise(failure);
  const Failure first = resources_ ? resources_->control().failure().value_or(failure) : failure;
  failure_ = first;
  refuse_waiting(to_error(first));
  services_.events.publish(api::Event::FAILED, describe_locked());
}

void Group::lose(int rank) {
  const RankSet lost = RankSet{1} << rank;
  if (!resources_ || (resources_->control().left() & lost) == 0) {
    fail(make_failure(Status::kPeerLost, lost));
  } else if (waiting_ranks() != 0) {
    fail(make_failure(Status::kPeerLost, lost, fmt::format("rank {} has left the group", rank)));
  }
}

bool Group::holds_name_locked() {
  // Poll now: a job may join again before the thread of a rank that died or gave up has noticed.
  for (int rank = 0; rank < world_; ++rank) {
    const auto& member = ranks_[rank].member;
    if (ranks_[rank].seat != Seat::kTaken) continue;
    const bool has_given_up = !resources_ && has_hung_up(member->socket);
    if (has_given_up || wait_readable(std::array{member->pidfd.get()}, {}) == 0) lose(rank);
  }
  return !has_failed() && !(resources_ && resources_->control().left() != 0);
}

bool Group::holds_name() {
  const std::scoped_lock lock(mutex_);
  return holds_name_locked();
}

bool Group::is_over() {
  const std::scoped_lock lock(mutex_);
  return (ranks_in(Seat::kTaken) | ranks_in(Seat::kClaimed)) == 0 &&
         (ranks_in(Seat::kVacated) != 0 || failure_ || adopted_after_);
}

bool Group::is_forming() {
  const std::scoped_lock lock(mutex_);
  return !resources_;
}

// Members do not ask while they grow. So an heir here is left from a growth that they have given
// up, and this group will fail when that heir notices.
RankSet Group::waiting_newcomers() {
  const std::scoped_lock lock(mutex_);
  return resources_ || has_heirs_ ? 0 : ranks_in(Seat::kTaken);
}

Result<> Group::admit(const std::shared_ptr<Member>& member) {
  const std::scoped_lock lock(mutex_);
  const Join& join = member->join;
  if (failure_) return to_error(*failure_);
  if (join.world != world_) {
    const Error mismatch =
        error(Status::kMismatch, "group {} has a world of {}, rank {} joined with a world of {}",
              in_quotes(key_.name), world_, join.rank, join.world);
    // Only a group that is still forming fails. A stray join must not disturb a running one.
    if (!resources_ && ranks_in(Seat::kTaken) != 0) {
      fail(make_failure(mismatch.status, RankSet{1} << join.rank, mismatch.message));
    }
    return mismatch;
  }
  Rank& rank = ranks_[join.rank];
  if (rank.seat != Seat::kEmpty || resources_) {
    return error(Status::kInvalidArgument,
                 "rank {} of group {} is taken by process {}; give each rank its own number, and "
                 "each job its own group name or QREDUCE_JOB",
                 join.rank, in_quotes(key_.name), rank.pid);
  }
  rank = {Seat::kTaken, member, member->pid, join.device, true, {}};
  has_heirs_ = has_heirs_ || join.arrival == Arrival::kHeir;
  if (ranks_in(Seat::kEmpty) == 0) welcome();
  return Ok{};
}

void Group::welcome() try {
  std::vector<Join> joins;
  joins.reserve(ranks_.size());
  std::vector<pid_t> pids;
  pids.reserve(ranks_.size());
  for (const Rank& rank : ranks_) {
    joins.push_back(rank.member->join);
    pids.push_back(rank.pid);
  }
  auto resources = GroupResources::create(std::move(joins), pids, policy_, key_.uid, services_);
  if (!resources) return fail(make_failure(resources.error().status, 0, resources.error().message));
  resources_ = std::move(*resources);
  Granted granted = resources_->page();
  for (const Rank& rank : ranks_) granted.fds.push_back(rank.member->pidfd.get());
  grant_to_waiting(granted);
} catch (const std::exception& failure) {
  fail(make_failure(Status::kOutOfMemory, 0, exhausted(failure).message));
}

void Group::handle(int rank, const Request& request, std::vector<Fd>& fds) {
  const std::scoped_lock lock(mutex_);
  // Some ranks' connections may be closed by now. All will ask the next daemon.
  if (has_stopped_) return;
  const bool failed = has_failed();
  if (request.kind == RequestKind::kFailed) {
    // A rank that has left will never complete a round.
    const RankSet gone = resources_ ? resources_->control().left() & ~waiting_ranks() : 0;
    if (gone != 0) lose(std::countr_zero(gone));
    return;
  }
  if (request.kind == RequestKind::kGiveUp) return give_up(rank);
  if (request.kind == RequestKind::kFree) {
    if (resources_) resources_->release(rank, static_cast<BufferId>(request.argument));
    return;
  }
  if (request.kind == RequestKind::kConnect)
    return connect(rank, std::bit_cast<ConnectionId>(request.argument));
  ranks_[rank].waiting = true;
  ranks_[rank].request = request;
  ranks_[rank].member->attached.swap(fds);
  if (failed) return refuse_waiting(to_error(failure_.value_or(Failure{})));
  for (int other = 0; other < world_; ++other) {
    if (ranks_[other].seat == Seat::kVacated) return lose(other);
  }
  if (resources_ && waiting_ranks() == all_ranks(world_)) finish_round();
}

// It is no round, since the peer may come much later, or may have sent its messages and left.
void Group::connect(int rank, ConnectionId id) {
  const auto grant = [&]() -> Result<Granted> {
    if (failure_) return to_error(*failure_);
    if (!resources_) return error(Status::kInvalidArgument, "the group has not formed yet");
    QR_TRY(check_peer_is_back(static_cast<int>(id.peer)));
    try {
      const auto turn = turn_to_map();
      return resources_->connect(rank, id);
    } catch (const std::exception& failure) {
      return exhausted(failure);
    }
  };
  const Fd& socket = ranks_[rank].member->socket;
  const Result<Granted> granted = grant();
  if (!granted) return send_refusal(socket, granted.error());
  const int code =
      send_grant(socket, reply_with(*granted), granted->fds, Clock::now() + kTransitWait);
  if (code == 0) return;
  if (!is_shortage(code)) return hang_up(socket);
  // The peer may be told that this rank clears the memory.
  const Error reason = exhausted(describe_errno(code));
  fail(make_failure(reason.status, 0, reason.message));
  send_refusal(socket, reason);
}

void Group::give_up(int rank) {
  if (!ranks_[rank].waiting) return;
  const RankSet missing = all_ranks(world_) & ~waiting_ranks();
  fail(make_failure(
      Status::kTimeout, missing,
      fmt::format("rank {} waited past its deadline for {} to {}", rank, describe_ranks(missing),
                  resources_ && resources_->started() ? describe_round(ranks_[rank].request.kind)
                                                      : "join the group")));
}

void Group::finish_round() {
  const Request& first = ranks_[0].request;
  for (int rank = 1; rank < world_; ++rank) {
    const Request& other = ranks_[rank].request;
    const bool are_experts = other.kind == first.kind && first.kind == RequestKind::kExperts;
    if (are_experts && read_text(other.text) != read_text(first.text)) {
      return fail(make_failure(
          Status::kMismatch, RankSet{1} << rank,
          fmt::format("rank 0 asked for {}, rank {} for {}", printable(read_text(first.text)), rank,
                      printable(read_text(other.text)))));
    }
    if (other.kind == first.kind && other.argument == first.argument) continue;
    if (other.kind != first.kind) {
      return fail(make_failure(
          Status::kMismatch, RankSet{1} << rank,
          fmt::format("ranks 0 and {} allocate and register buffers in different orders", rank)));
    }
    if (first.kind == RequestKind::kAgree) {
      return fail(
          make_failure(Status::kMismatch, only(rank),
                       fmt::format("ranks 0 and {} do not grow by the same newcomers", rank)));
    }
    return fail(make_failure(Status::kMismatch, RankSet{1} << rank,
                             fmt::format("rank 0 asked for a buffer of {} bytes, rank {} for {}",
                                         first.argument, rank, other.argument)));
  }
  const Result<Granted> outcome = serve_round();
  if (!outcome) return refuse_waiting(outcome.error());
  if (first.kind == RequestKind::kStart)
    services_.events.publish(api::Event::STARTED, describe_locked());
  grant_to_waiting(*outcome);
}

Result<Granted> Group::serve_round() try {
  const Request& first = ranks_[0].request;
  if (first.kind == RequestKind::kNewcomers) return Granted{.number = newcomers_};
  if (first.kind != RequestKind::kAgree && first.kind != RequestKind::kRegister) {
    const auto turn = turn_to_map();
    if (first.kind == RequestKind::kInherit) return inherit_round();
    return resources_->serve(first.kind, first.argument);
  }
  for (int rank = 0; rank < world_; ++rank) {
    const Request& request = ranks_[rank].request;
    if (request.status != Status::kOk)
      return error(request.status, "rank {}: {}", rank, read_text(request.text));
  }
  return first.kind == RequestKind::kRegister ? pass_exports_round() : Granted{};
} catch (const std::exception& failure) {
  return exhausted(failure);
}

// The memory stays the ranks' own. The daemon only gives it a number, and never maps it.
Result<Granted> Group::pass_exports_round() {
  Granted granted;
  granted.memory.buffer = QR_TRY(resources_->number_registered_buffer());
  for (int rank = 0; rank < world_; ++rank) {
    Export memory{};
    std::memcpy(&memory, ranks_[rank].request.text, sizeof memory);
    const std::vector<Fd>& attached = ranks_[rank].member->attached;
    if (memory.has_descriptor() == attached.empty())
      return error(Status::kInvalidArgument, "rank {}'s registration is malformed", rank);
    granted.memory.set_export(rank, memory);
    if (!attached.empty()) granted.fds.push_back(attached[0].get());
  }
  return granted;
}

Result<Granted> Group::inherit_round() {
  Heirloom next{};
  for (const Rank& rank : ranks_) {
    Heirloom brought{};
    std::memcpy(&brought, rank.request.text, sizeof brought);
    if (brought.id != BufferId::kNone && (next.id == BufferId::kNone || brought.id < next.id))
      next = brought;
  }
  if (next.id == BufferId::kNone) return Granted{};
  Granted granted = QR_TRY(resources_->serve(RequestKind::kAllocate, next.size_bytes));
  granted.heirloom = next;
  return granted;
}

void Group::refuse_waiting(const Error& reason) {
  for (Rank& rank : ranks_) {
    if (std::exchange(rank.waiting, false)) send_refusal(rank.member->socket, reason);
  }
}

Reply Group::reply_with(const Granted& granted) const {
  Reply reply{};
  reply.plan = resources_->plan();
  reply.memory = granted.memory;
  reply.has_heirs = has_heirs_ ? 1 : 0;
  reply.number = granted.number;
  std::memcpy(reply.text, &granted.heirloom, sizeof granted.heirloom);
  return reply;
}

void Group::grant_to_waiting(const Granted& granted) {
  const Reply reply = reply_with(granted);
  const auto deadline = Clock::now() + kTransitWait;
  for (Rank& rank : ranks_) {
    if (!rank.waiting) continue;
    const int code = send_grant(rank.member->socket, reply, granted.fds, deadline);
    if (is_shortage(code)) return withdraw(granted, exhausted(describe_errno(code)));
    rank.waiting = false;
    // Hanging up wakes the rank's connection thread, which reports the rank as lost.
    if (code != 0) hang_up(rank.member->socket);
  }
}

// Handles a grant that could not be sent. The group survives only if the grant was for a group
// buffer and no rank has received it yet.
void Group::withdraw(const Granted& granted, const Error& reason) {
  if (granted.memory.buffer == BufferId{} || waiting_ranks() != all_ranks(world_))
    return fail(make_failure(reason.status, 0, reason.message));
  for (int rank = 0; rank < world_; ++rank) resources_->release(rank, granted.memory.buffer);
  refuse_waiting(reason);
}

void Group::disconnect(int rank) {
  const std::scoped_lock lock(mutex_);
  has_failed();
  // A rank whose claim was refused runs on without a daemon. If it has died, its peers see that.
  const bool was_member = ranks_[rank].seat == Seat::kTaken;
  ranks_[rank].seat = was_member ? Seat::kVacated : Seat::kEmpty;
  ranks_[rank].waiting = false;
  ranks_[rank].member.reset();
  if (was_member) lose(rank);
  if (resources_) resources_->release_all(rank);
}

void Group::abort(std::string_view reason) {
  const std::scoped_lock lock(mutex_);
  has_failed();
  fail(make_failure(Status::kAborted, 0,
                    fmt::format("the group was aborted through the daemon{}{}",
                                reason.empty() ? "" : ": ", printable(reason))));
}

void Group::stop_executor_if_failed() {
  const std::scoped_lock lock(mutex_);
  if (has_failed() && resources_) resources_->stop_executor();
}

void Group::lose_daemon() {
  const std::scoped_lock lock(mutex_);
  if (std::exchange(has_stopped_, true)) return;
  if (resources_ && resources_->started()) {
    const bool is_paused = services_.expects_successor && resources_->pause();
    if (is_paused || resources_->plan().executor == Executor::kInline) return;
  }
  fail(make_failure(Status::kDaemonLost, 0, "the daemon has exited; restart it and join again"));
}

api::Group Group::describe() {
  const std::scoped_lock lock(mutex_);
  has_failed();
  return describe_locked();
}

}  // namespace qr::daemon
