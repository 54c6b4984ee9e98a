#include "proto/board.h"

#include <bit>

#include "proto/error.h"
#include "proto/names.h"
#include "proto/text_field.h"

namespace qr {
namespace {

// The longest sleep between two looks at the deadline.
constexpr std::chrono::milliseconds kNap{50};

// A yield that takes longer has let another thread run.
constexpr std::chrono::microseconds kIdleYield{3};
constexpr int kCrowdedWaits = 64;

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

Board::Board(Mapping page, int world, int rank, std::chrono::milliseconds timeout, WaitHook hook)
    : page_(std::move(page)), world_(world), rank_(rank), timeout_(timeout), hook_(hook) {}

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

Error Board::abort() {
  return raise(make_failure(Status::kAborted, RankSet{1} << rank_,
                            fmt::format("rank {} aborted the group", rank_)));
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

// A wait that has outlasted its spinning. It keeps the account, and calls the hook.
class Board::Stall {
 public:
  explicit Stall(Board& board) : board_(board) {}

  Clock::time_point since() const { return since_; }

  // Returns how long it has lasted.
  Clock::duration tick() {
    const auto now = Clock::now();
    const auto passed = std::chrono::floor<std::chrono::microseconds>(now - counted_);
    counted_ += passed;
    uint64_t& waited_us = board_.own().waited_us;
    store_release(waited_us, waited_us + passed.count());
    if (now - hooked_ >= board_.hook_.every) {
      hooked_ = now;
      if (!board_.failed() && board_.hook_.interrupts()) board_.abort();
    }
    return now - since_;
  }

  template <class Arrived, class Check>
  Result<> until(Arrived arrived, Bell& bell, Check check) {
    Clock::duration waited = tick();
    for (const auto yield_until = waited + kYieldFor; waited < yield_until && !arrived();) {
      std::this_thread::yield();
      const Clock::duration before = std::exchange(waited, tick());
      if (waited - before > kIdleYield) board_.crowded_waits_ = kCrowdedWaits;
    }
    while (!arrived()) {
      QR_TRY(check());
      sleep_until(bell, [&] { return arrived() || board_.failed(); }, nap());
      tick();
    }
    return Ok{};
  }

  Clock::duration nap() const { return std::min<Clock::duration>(kNap, board_.hook_.every); }

 private:
  Board& board_;
  const Clock::time_point since_ = Clock::now();
  Clock::time_point counted_ = since_;
  Clock::time_point hooked_ = since_;
};

int Board::spins() {
  if (crowded_waits_ == 0) return kManySpins;
  --crowded_waits_;
  return kFewSpins;
}

Result<> Board::await_ranks(uint64_t RankPage::* counter, uint64_t target, uint64_t call) {
  std::optional<Stall> stall;
  const int most_spins = spins();
  for (int rank = 0; rank < world_; ++rank) {
    RankPage& peer = page().rank(rank);
    const auto arrived = [&] { return load_acquire(peer.*counter) >= target; };
    if (spin_until(arrived, stall ? kFewSpins : most_spins)) continue;
    if (!stall) stall.emplace(*this);
    const auto check = [&] { return check_stall(counter, target, stall->since(), call); };
    QR_TRY(stall->until(arrived, peer.bell, check));
  }
  return Ok{};
}

Result<> Board::await_daemon(uint64_t ticket, uint64_t call) {
  const auto arrived = [&] { return (load_acquire(own().done) & ~kReleased) >= ticket; };
  if (spin_until(arrived)) return Ok{};
  Stall stall(*this);
  return stall.until(arrived, own().bell,
                     [&] { return check_stall(&RankPage::ready, ticket, stall.since(), call); });
}

void Board::await_device(const std::function<bool()>& is_idle) {
  for (Stall stall(*this); !is_idle();) {
    const Clock::duration waited = stall.tick();
    if (waited > kPollGpuFor) {
      std::this_thread::sleep_for(std::min(waited / kNapFraction, stall.nap()));
    } else if (waited > kYieldFor) {
      std::this_thread::yield();
    }
  }
}

}  // namespace qr
