// The Communicator's successors: the groups that it shrinks or grows into.
#include <bit>
#include <thread>

#include "client/core/agreement.h"
#include "client/core/communicator.h"

namespace qr::client {
namespace {

// A join that fails and costs no member is tried this often: the daemon may have been restarting.
constexpr int kTriesWithSameMembers = 3;

bool is_worth_a_retry(Status status) {
  return status == Status::kPeerLost || status == Status::kTimeout || status == Status::kDaemonLost;
}

// The number of the `index`-th rank that is not in `taken`.
int nth_free_rank(RankSet taken, int index) {
  for (; index > 0; --index) taken |= taken + 1;
  return std::countr_one(taken);
}

}  // namespace

// A daemon that is restarting has no socket for a moment.
Result<std::unique_ptr<Communicator>> Communicator::join_as_heir(Entry entry) {
  Settings settings = settings_;
  settings.group.backend = plan_.backend;
  if (gpu_) settings.device = std::to_string(ordinal_);
  entry.predecessor = this;
  for (WaitTimer timer;; timer.advance(kNap)) {
    Result<std::unique_ptr<Communicator>> heir = join(settings, entry);
    if (heir || heir.error().status != Status::kNoDaemon ||
        timer.waited() >= std::min<Clock::duration>(entry.timeout, kRestartGrace)) {
      return heir;
    }
    QR_TRY(entry.check());
    if (settings_.on_wait.interrupts()) return heir;
    std::this_thread::sleep_for(kNap);
  }
}

Result<Survivors> Communicator::shrink(const qr_shrink_options& options) {
  Agreement agreement(*control_, *watcher_);
  if (!is_shrinking_) QR_TRY(check_not_finished());
  if ((options.drop & ~all_ranks(control_->world())) != 0) {
    return bad("rank {} is to be dropped from a group of {}", std::bit_width(options.drop) - 1,
               plan_.world);
  }
  // An operator means the job to end.
  if (GroupPage& page = control_->page(); load_acquire(page.abort_flags.daemon[0]) != 0 &&
                                          page.daemon_failure.status == Status::kAborted)
    return to_error(page.daemon_failure);
  if (gpu_was_reset()) return gpu_->check_alive().error();
  QR_TRY(stop_calls());
  is_shrinking_ = true;
  Result<Survivors> survivors = find_survivors(agreement, options);
  if (survivors || survivors.error().status == Status::kExcluded) finish();
  return survivors;
}

Result<Survivors> Communicator::find_survivors(Agreement& agreement,
                                               const qr_shrink_options& options) {
  auto patience =
      options.timeout_ms != 0 ? std::chrono::milliseconds(options.timeout_ms) : control_->timeout();
  RankSet last_members = 0;
  for (int tries = 1;; ++tries) {
    QR_TRY(agreement.vote(options.drop));
    // Peers that are in a later call would wait for this rank in vain.
    control_->mark_left();
    const RankSet members = QR_TRY(agreement.await_members(patience, settings_.on_wait));
    // The members have all come, and may now take as long as in any other step.
    patience = std::max(patience, control_->timeout());
    const RankSet gone = all_ranks(control_->world()) & ~members;
    if (gone != 0) {
      control_->raise(
          make_failure(Status::kExcluded, gone,
                       fmt::format("the group has gone on without {}", describe_ranks(gone))));
    }
    if (std::exchange(last_members, members) != members) tries = 1;

    Result<std::unique_ptr<Communicator>> heir =
        join_as_heir({.group = name_,
                      .rank = std::popcount(members & (only(rank_) - 1)),
                      .world = std::popcount(members),
                      .timeout = patience,
                      .lineage = page_id_ * (kMaxAttempts + 1) + agreement.attempt(),
                      .check = [&] { return agreement.check_members(); }});
    const bool is_committed = agreement.commit(heir.has_value());
    if (is_committed && heir) {
      (*heir)->take_over(*this);
      return Survivors{std::move(*heir),
                       {sizeof(qr_shrink_report), 0, gone, agreement.completed_calls(),
                        agreement.own_completed_calls()}};
    }
    if (is_committed) return excluded(rank_);
    if (!heir && (!is_worth_a_retry(heir.error().status) || tries >= kTriesWithSameMembers))
      return heir.error();
  }
}

Result<std::unique_ptr<Communicator>> Communicator::grow(RankSet newcomers) {
  QR_TRY(check_not_finished());
  const int world = control_->world() + std::popcount(newcomers);
  QR_TRY(validate_place(name_, 0, world, plan_.backend));
  if (newcomers == 0) return bad("there are no newcomers");
  if ((newcomers & ~all_ranks(world)) != 0)
    return bad("rank {} cannot join a group of {}", std::bit_width(newcomers) - 1, world);
  QR_TRY(drain());
  (void)QR_TRY(meet_at_daemon(RequestKind::kAgree, newcomers, "qr_comm_grow"));

  Agreement agreement(*control_, *watcher_);
  ++growths_;
  const auto check = [&]() -> Result<> {
    QR_TRY(status());
    return agreement.check_growth(growths_);
  };
  Result<std::unique_ptr<Communicator>> heir =
      join_as_heir({.group = name_,
                    .rank = nth_free_rank(newcomers, rank_),
                    .world = world,
                    .timeout = control_->timeout(),
                    .check = check});
  if (!agreement.commit_growth(growths_, heir.has_value()))
    return heir ? growth_given_up() : heir.error();
  if (heir) (*heir)->take_over(*this);
  finish();
  if (!heir) return excluded(rank_);
  return heir;
}

Result<RankSet> Communicator::newcomers() {
  QR_TRY(check_not_finished());
  return QR_TRY(meet_at_daemon(RequestKind::kNewcomers, 0, "qr_comm_newcomers")).reply.number;
}

}  // namespace qr::client
