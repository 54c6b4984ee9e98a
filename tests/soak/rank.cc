#include "tests/soak/rank.h"

#include <fmt/format.h>

#include <bit>
#include <optional>
#include <thread>

#include "tests/soak/calls.h"
#include "tests/soak/holdings.h"

namespace qr::soak {
namespace {

constexpr uint64_t kGrowthsBetweenLeakChecks = 8;

// Thrown to leave the group, and to come back as a newcomer.
struct Departure {};

class Rank {
 public:
  Rank(const Shape& shape, int seat, Board& board, Tally& tally)
      : shape_(shape),
        seat_(seat),
        board_(board),
        own_(board.seats[seat]),
        tally_(tally),
        platform_(bench::open_platform(shape.options.backend, seat)) {
    if (!platform_) throw std::runtime_error("there is no device");
  }

  void run() {
    while (!board_.is_over) {
      try {
        join();
        take_part();
      } catch (const qreduce::Error& failure) {
        judge(failure);
        std::this_thread::sleep_for(1ms);
      } catch (const Departure&) {
        note("leaves");
      }
      calls_.reset();
      comm_.reset();
    }
  }

 private:
  // What each rank tells the others in a new group.
  enum Card : uint8_t { kSeat, kGeneration, kUnusedGeneration, kOwnCompletedCalls, kCardWords };

  void note(const std::string& text) {
    if (std::exchange(last_note_, text) != text) board_.trace.add(seat_, text);
  }
  bool is_whole() const { return comm_->info().world == shape_.world; }

  void judge(const qreduce::Error& failure) {
    note(failure.what());
    // A newcomer may come before the group has lost the rank that it replaces.
    const bool is_early = own_.phase == Phase::kJoining &&
                          std::string_view(failure.what()).find("is taken") != std::string::npos;
    if ((board_.excused & set_of(is_early ? QR_PEER_LOST : failure.status())) == 0)
      throw Finding(fmt::format("no fault explains {}", failure.what()));
  }

  void join() {
    own_.phase = Phase::kJoining;
    generation_ = 0;
    report_.reset();
    comm_.emplace(shape_.name, seat_, shape_.world, shape_.options);
    note("has joined");
    calls_.emplace(*comm_, *platform_, tally_, seat_);
  }

  void take_part() {
    while (!board_.is_over) {
      uint64_t drop = 0;
      try {
        drop = work_in_one_group();
        if (drop == 0) continue;
      } catch (const qreduce::Error& failure) {
        judge(failure);
      }
      shrink(drop);
    }
  }

  // Returns the ranks to drop, or 0 if the group has grown or the job is over.
  uint64_t work_in_one_group() {
    own_.phase = Phase::kWorking;
    meet();
    if (is_whole()) own_.phase = Phase::kWhole;
    for (uint64_t step = 0; !board_.is_over; ++step) {
      const uint64_t lot = mix(mix(shape_.seed, generation_), step);
      const auto roll_call = static_cast<int64_t>(board_.roll_call.load());
      if (const uint64_t drop = obey(lot); drop != 0) return drop;
      if (!is_whole() && grow()) break;
      const int64_t seen = std::ranges::min(calls_->all_gather({&roll_call, 1}));
      calls_->make_one(lot, shape_.allocates);
      if (is_whole() && std::exchange(last_roll_call_, seen) != seen) answer(seen);
      std::this_thread::sleep_for(shape_.rest);
    }
    return 0;
  }

  uint64_t obey(uint64_t lot) {
    const qr_comm_info place = comm_->info();
    const Order order = own_.order.exchange(Order::kNone);
    if (order == Order::kLeave) {
      tally_.add(kRankLeft);
      throw Departure{};
    }
    if (place.failure != QR_OK) return 0;
    if (order == Order::kAbort) {
      comm_->abort();
      tally_.add(kGroupAborted);
    }
    if (order != Order::kDropPeer || place.world == 1) return 0;
    tally_.add(kRankDropped);
    return uint64_t{1} << (place.rank + 1 + lot % (place.world - 1)) % place.world;
  }

  void answer(int64_t roll_call) {
    // This needs the daemon, so a new one has adopted the group by the end of it.
    if (shape_.allocates && comm_->newcomers() != 0) throw Finding("a whole group has newcomers");
    calls_->check_buffers();
    // No rank answers before all have got this far.
    calls_->all_gather({&roll_call, 1});
    own_.answered = roll_call;
    sem_post(&board_.answers);
  }

  void meet() {
    const std::array<int64_t, kCardWords> own{
        seat_, generation_, static_cast<int64_t>(board_.succession >> 32) + 1,
        report_ ? static_cast<int64_t>(report_->own_completed_calls) : 0};
    const std::vector<int64_t> cards = calls_->all_gather(own);
    const auto column = [&](Card word) {
      std::vector<int64_t> words;
      for (size_t at = word; at < cards.size(); at += kCardWords) words.push_back(cards[at]);
      return words;
    };
    const std::vector<int64_t> seats = column(kSeat);
    if (std::ranges::adjacent_find(seats, std::greater_equal()) != seats.end() ||
        seats[comm_->info().rank] != seat_) {
      throw Finding(fmt::format("the ranks are out of order: seats {}", fmt::join(seats, ", ")));
    }
    const std::vector<int64_t> counts = column(kOwnCompletedCalls);
    if (report_ && std::cmp_not_equal(report_->completed_calls, std::ranges::min(counts))) {
      throw Finding(fmt::format("completed_calls is {}, and the survivors' own are {}",
                                report_->completed_calls, fmt::join(counts, ", ")));
    }

    const int64_t latest = std::ranges::max(column(kGeneration));
    if (generation_ != 0 && generation_ != latest) throw Finding("two generations have met");
    // Newcomers whose members have given up the growth must not go on as a second job.
    if (latest == 0 && !is_whole()) throw Departure{};
    generation_ = latest != 0 ? latest : std::ranges::max(column(kUnusedGeneration));
    last_roll_call_ = -1;
    calls_->follow({seats.begin(), seats.end()});
  }

  void shrink(uint64_t drop) {
    own_.phase = Phase::kShrinking;
    const qr_comm_info old = comm_->info();
    qr_shrink_report report{};
    while (!try_to_shrink(drop, report)) {
      if (board_.is_over) return;
    }
    note(fmt::format("has shrunk generation {} by {:#b}, after {} calls", generation_, report.gone,
                     report.completed_calls));
    const uint64_t gone_before = report.gone & ((uint64_t{1} << old.rank) - 1);
    if (comm_->info().world != old.world - std::popcount(report.gone) ||
        comm_->info().rank != old.rank - std::popcount(gone_before) || (drop & ~report.gone) != 0) {
      throw Finding("the new group is not the old one less the ranks that are gone");
    }
    calls_->check_completed(report.own_completed_calls);
    succeed(kShrinks, mix(report.gone, report.completed_calls));
    report_ = report;
  }

  bool try_to_shrink(uint64_t drop, qr_shrink_report& report) {
    try {
      comm_ = comm_->shrink({.drop = drop}, &report);
      return true;
    } catch (const qreduce::Error& failure) {
      judge(failure);
      if (failure.status() == QR_EXCLUDED) depart_excluded();
      // The survivors have used up their attempts.
      if (failure.status() == QR_ABORTED) throw Departure{};
      return false;
    }
  }

  bool grow() {
    const uint64_t newcomers = comm_->newcomers();
    if (newcomers == 0) return false;
    own_.phase = Phase::kGrowing;
    try {
      comm_ = comm_->grow(newcomers);
    } catch (const qreduce::Error& failure) {
      own_.phase = Phase::kWorking;
      if (failure.status() != QR_PEER_LOST && failure.status() != QR_EXCLUDED) throw;
      judge(failure);
      if (failure.status() == QR_EXCLUDED) depart_excluded();
      // If only a newcomer has failed, the group goes on.
      return false;
    }
    note(fmt::format("has grown generation {} by {:#b}", generation_, newcomers));
    succeed(kGrowths, newcomers);
    report_.reset();
    if (growths_++ % kGrowthsBetweenLeakChecks == 0 && !platform_->is_gpu()) check_for_leaks();
    return true;
  }

  [[noreturn]] void depart_excluded() {
    tally_.add(kExclusions);
    calls_->scribble();
    if (qr_barrier(comm_->get(), nullptr) == QR_OK) throw Finding("an excluded rank made a call");
    throw Departure{};
  }

  // A group has one successor, and all ranks must be told the same about it.
  void succeed(Count kind, uint64_t outcome) {
    calls_->restart_count();
    if (generation_ == 0) return;
    const uint64_t own = static_cast<uint64_t>(++generation_) << 32 | mix(kind, outcome) >> 32;
    uint64_t posted = board_.succession;
    while (posted >> 32 < own >> 32) {
      if (board_.succession.compare_exchange_strong(posted, own)) return tally_.add(kind);
    }
    if (posted >> 32 == own >> 32 && posted != own)
      throw Finding("the ranks disagree on their new group, or on the calls that were complete");
  }

  // After a growth a rank always holds the same: a whole group, and no connection.
  void check_for_leaks() {
    const Holdings now(getpid());
    if (!first_holdings_) return void(first_holdings_ = now);
    tally_.add(kRankLeakChecks);
    if (now.is_within(*first_holdings_)) return;
    throw Finding(fmt::format("after {} growths, the rank holds {}, and at first {}", growths_,
                              describe(now), describe(*first_holdings_)));
  }

  const Shape& shape_;
  const int seat_;
  Board& board_;
  Seat& own_;
  Tally& tally_;
  const std::unique_ptr<bench::Platform> platform_;

  std::optional<qreduce::Communicator> comm_;
  std::optional<Calls> calls_;
  int64_t generation_ = 0;                  // of the group; 0 until a newcomer has met its peers
  std::optional<qr_shrink_report> report_;  // if the group came from a shrink
  int64_t last_roll_call_ = -1;
  std::string last_note_;
  uint64_t growths_ = 0;
  std::optional<Holdings> first_holdings_;
};

}  // namespace

void run_rank(const Shape& shape, int seat, Board& board, Tally& tally) {
  std::optional<Rank> rank;
  try {
    rank.emplace(shape, seat, board, tally).run();
  } catch (const std::exception& finding) {
    board.trace.add(seat, fmt::format("FINDING: {}", finding.what()));
    board.has_finding = true;
    sem_post(&board.answers);
    _exit(1);
  }
  _exit(0);
}

}  // namespace qr::soak
