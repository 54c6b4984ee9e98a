#include "proto/board.h"

#include <bit>

#include "proto/error.h"
#include "proto/names.h"
#include "proto/text_field.h"

namespace qr {
namespace {

// The longest sleep between two looks at the deadline.
constexpr std::chrono::milliseconds kNap{50};

std::string describe_cause(const Failure& failure) {
  if (failure.text[0] != '\0') return read_text(failure.text);
  switch (failure.status) {
    case Status::kMismatch:
      return describe_difference(failure.reporter, read_signature(failure.ours),
                                 std::countr_zero(failure.culprits),
                                 read_signature(failure.theirs));
    case Status::kTimeout:
      return fmt::format("rank {} waited past its deadline for {}", failure.reporter,
                         failure.culprits != 0 ? describe_ranks(failure.culprits) : "the daemon");
    case Status::kPeerLost:
      return fmt::format("{} {}", describe_ranks(failure.culprits),
                         failure.call != 0 ? "left the group without making this call"
                                           : "died or exited without leaving the group");
    default:
      return name(failure.status);
  }
}

}  // namespace

Failure make_failure(Status status, RankSet culprits, std::string_view text) {
  Failure failure{};
  failure.status = status;
  failure.culprits = culprits;
  write_text(failure.text, text);
  return failure;
}

Failure make_mismatch(uint64_t call, int rank, const Signature& ours, int other_rank,
                      const Signature& theirs) {
  const std::string difference =
      describe_difference(rank, read_signature(ours), other_rank, read_signature(theirs));
  Failure failure = make_failure(Status::kMismatch, RankSet{1} << other_rank, difference);
  failure.call = call;
  return failure;
}

Error to_error(const Failure& failure) {
  if (failure.call == 0) return {failure.status, describe_cause(failure)};
  return error(failure.status, "call {}: {}", failure.call, describe_cause(failure));
}

Board::Board(Mapping page, int world, int rank, std::chrono::milliseconds timeout)
    : page_(std::move(page)), world_(world), rank_(rank), timeout_(timeout) {}

// Each acquire pairs with the release in raise() or in a kernel's report: a record is whole
// before its alarm.
const Failure* Board::find_record() const {
  Alarms& alarms = page().alarms;
  for (int rank = 0; rank < world_; ++rank) {
    if (load_acquire(alarms.kernel[rank]) != 0) return &page().rank(rank).kernel_failure;
    if (load_acquire(alarms.library[rank]) != 0) return &page().rank(rank).library_failure;
  }
  return load_acquire(alarms.daemon[0]) != 0 ? &page().daemon_failure : nullptr;
}

bool Board::failed() const { return has_first_.load() || find_record() != nullptr; }

std::optional<Failure> Board::failure() {
  if (!failed()) return std::nullopt;
  const std::scoped_lock lock(mutex_);
  if (const Failure* record = find_record(); !first_ && record != nullptr) {
    Failure copy = *record;
    if (copy.status == Status::kOk || !is_valid(copy.status)) {
      copy = make_failure(Status::kAborted, 0, "a rank overwrote the group's shared page");
    }
    first_ = copy;
    has_first_ = true;
  }
  return first_;
}

Result<> Board::status() {
  if (const auto first = failure()) return to_error(*first);
  return Ok{};
}

Error Board::raise(Failure failure) {
  const std::optional<Failure> earlier = this->failure();
  const std::scoped_lock lock(mutex_);
  if (!earlier && !first_) {
    const bool daemon = rank_ == kDaemonRank;
    failure.reporter = rank_;
    (daemon ? page().daemon_failure : own().library_failure) = failure;
    store_release(daemon ? page().alarms.daemon[0] : page().alarms.library[rank_], 1);
    first_ = failure;
    has_first_ = true;
  }
  wake_all();
  return to_error(first_.value_or(failure));
}

void Board::wake_all() {
  for (int rank = 0; rank < world_; ++rank) {
    std::atomic_ref(page().rank(rank).done).fetch_or(kReleased);
    ring(page().rank(rank).bell);
  }
  ring(page().daemon_bell);
}

RankSet Board::left() const {
  RankSet ranks = 0;
  for (int rank = 0; rank < world_; ++rank) {
    if (load_acquire(page().alarms.left[rank]) != 0) ranks |= RankSet{1} << rank;
  }
  return ranks;
}

void Board::mark_left() {
  // Pairs with the acquire in left(): whoever sees this also sees all that the rank sent.
  store_release(page().alarms.left[rank_], 1);
  ring(own().bell);
}

RankSet Board::behind(uint64_t RankPage::* counter, uint64_t target) const {
  RankSet ranks = 0;
  for (int rank = 0; rank < world_; ++rank) {
    if (load_acquire(page().rank(rank).*counter) < target) ranks |= RankSet{1} << rank;
  }
  return ranks;
}

Result<> Board::check_stall(uint64_t RankPage::* counter, uint64_t target, Clock::time_point since,
                            uint64_t call) {
  // In this order, so that a rank that arrives and then leaves is not taken for lost.
  const RankSet gone = left();
  const RankSet missing = behind(counter, target);
  const RankSet lost = gone & missing;
  if (lost == 0 && Clock::now() - since < timeout_) return status();
  Failure failure =
      lost != 0 ? make_failure(Status::kPeerLost, lost) : make_failure(Status::kTimeout, missing);
  failure.call = call;
  return raise(failure);
}

Result<> Board::await_ranks(uint64_t RankPage::* counter, uint64_t target, uint64_t call) {
  std::optional<Clock::time_point> since;
  for (int rank = 0; rank < world_; ++rank) {
    RankPage& peer = page().rank(rank);
    const auto arrived = [&] { return load_acquire(peer.*counter) >= target; };
    if (spin_until(arrived)) continue;
    if (!since) since = Clock::now();
    while (!arrived()) {
      if (auto checked = check_stall(counter, target, *since, call); !checked) return checked;
      sleep_until(peer.bell, [&] { return arrived() || failed(); }, kNap);
    }
  }
  return Ok{};
}

Result<> Board::await_daemon(uint64_t ticket, uint64_t call) {
  const auto arrived = [&] { return (load_acquire(own().done) & ~kReleased) >= ticket; };
  if (spin_until(arrived)) return Ok{};
  for (const auto since = Clock::now(); !arrived();) {
    QR_TRY(check_stall(&RankPage::ready, ticket, since, call));
    sleep_until(own().bell, [&] { return arrived() || failed(); }, kNap);
  }
  return Ok{};
}

}  // namespace qr
