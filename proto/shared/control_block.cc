#include "proto/shared/control_block.h"

#include <sched.h>

#include <bit>

#include "proto/base/error.h"
#include "proto/base/polling.h"
#include "proto/wire/names.h"

namespace qr {

ControlBlock::ControlBlock(Mapping page, int world, int rank, std::chrono::milliseconds timeout,
                           WaitHook hook)
    : page_(std::move(page)), world_(world), rank_(rank), timeout_(timeout), hook_(hook) {}

// Each acquire pairs with the release in raise() or in a kernel that reports a failure: the Failure
// is fully written before its abort flag is set.
const Failure* ControlBlock::find_record() const {
  AbortFlags& abort_flags = page().abort_flags;
  for (int rank = 0; rank < world_; ++rank) {
    if (load_acquire(abort_flags.kernel[rank]) != 0) return &page().rank(rank).kernel_failure;
    if (load_acquire(abort_flags.library[rank]) != 0) return &page().rank(rank).library_failure;
  }
  return load_acquire(abort_flags.daemon[0]) != 0 ? &page().daemon_failure : nullptr;
}

// Every call asks, so this reads the flags eight at a time.
bool ControlBlock::failed() const {
  using Eight [[gnu::may_alias]] = uint64_t;
  const AbortFlags& flags = page().abort_flags;
  const auto eight = [](const uint8_t& first) {
    return __atomic_load_n(reinterpret_cast<const Eight*>(&first), __ATOMIC_RELAXED);
  };
  uint64_t any = eight(flags.daemon[0]);
  for (int rank = 0; rank < world_; rank += 8)
    any |= eight(flags.library[rank]) | eight(flags.kernel[rank]);
  return has_first_.load() || (any != 0 && find_record() != nullptr);
}

std::optional<Failure> ControlBlock::failure() {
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

Result<> ControlBlock::status() {
  if (const auto first = failure()) return to_error(*first);
  return Ok{};
}

Error ControlBlock::raise(Failure failure) {
  const std::optional<Failure> earlier = this->failure();
  const std::scoped_lock lock(mutex_);
  if (!earlier && !first_) {
    const bool daemon = rank_ == kDaemonRank;
    failure.reporter = rank_;
    (daemon ? page().daemon_failure : own().library_failure) = failure;
    store_release(daemon ? page().abort_flags.daemon[0] : page().abort_flags.library[rank_], 1);
    first_ = failure;
    has_first_ = true;
  }
  wake_all();
  return to_error(first_.value_or(failure));
}

Error ControlBlock::raise_own(const Error& cause, uint64_t call) {
  Failure failure =
      make_failure(cause.status, only(rank_), fmt::format("rank {}: {}", rank_, cause.message));
  failure.call = call;
  return raise(failure);
}

Error ControlBlock::abort() {
  return raise(make_failure(Status::kAborted, RankSet{1} << rank_,
                            fmt::format("rank {} aborted the group", rank_)));
}

void ControlBlock::wake_all() {
  for (int rank = 0; rank < world_; ++rank) {
    std::atomic_ref(page().rank(rank).done).fetch_or(kReleased);
    ring_doorbell(page().rank(rank).doorbell);
  }
  ring_doorbell(page().daemon_doorbell);
}

void ControlBlock::note_failed_call(uint64_t call) {
  store_release(own().has_failed_call, 1);
  const std::scoped_lock lock(mutex_);
  if (call != 0 && call < first_failed_call_) first_failed_call_ = call;
}

uint64_t ControlBlock::completed_calls() const {
  // A kernel's 0 wraps around to the largest number.
  const uint64_t completed = std::min({load_acquire(own().calls), first_failed_call_ - 1,
                                       load_acquire(own().first_failed_call) - 1});
  // Under the daemon executor, a call with no output has no kernel to note its failure.
  const uint64_t done = load_acquire(own().done) & ~kReleased;
  if (done >= load_acquire(own().posted)) return completed;
  return std::min(completed, own().requests[done % kRequestSlots].call - 1);
}

RankSet ControlBlock::left() const {
  RankSet ranks = 0;
  for (int rank = 0; rank < world_; ++rank) {
    if (load_acquire(page().abort_flags.left[rank]) != 0) ranks |= RankSet{1} << rank;
  }
  return ranks;
}

void ControlBlock::mark_left() {
  // Pairs with the acquire in left(): whoever sees this also sees all that the rank sent.
  store_release(page().abort_flags.left[rank_], 1);
  for (int rank = 0; rank < world_; ++rank) ring_doorbell(page().rank(rank).doorbell);
}

bool ControlBlock::is_anyone_loading() const {
  for (int rank = 0; rank < world_; ++rank) {
    if (load_acquire(page().rank(rank).is_loading) != 0) return true;
  }
  return load_acquire(page().daemon_is_loading) != 0;
}

RankSet ControlBlock::behind(uint64_t RankPage::* counter, uint64_t target) const {
  RankSet ranks = 0;
  for (int rank = 0; rank < world_; ++rank) {
    if (load_acquire(page().rank(rank).*counter) < target) ranks |= RankSet{1} << rank;
  }
  return ranks;
}

Result<> ControlBlock::check_stall(uint64_t RankPage::* counter, uint64_t target, bool is_overdue,
                                   uint64_t call) {
  return check_stall([&] { return behind(counter, target); }, is_overdue, {call});
}

Result<> ControlBlock::check_stall(const MissingRanks& missing, bool is_overdue, Wait wait) {
  // Read the `left` flags first, so that a rank that arrives and then leaves is not reported lost.
  const RankSet gone = left();
  const RankSet late = missing();
  const RankSet lost = gone & late;
  if (lost == 0 && !is_overdue) return status();
  Failure failure =
      lost != 0 ? make_failure(Status::kPeerLost, lost) : make_failure(Status::kTimeout, late);
  failure.subject = wait.subject;
  failure.call = wait.call;
  return raise(failure);
}

// Empty if the rank has not made the call, or has made too many since.
std::optional<Signature> ControlBlock::signature_of(int rank, uint64_t call) const {
  RankPage& theirs = page().rank(rank);
  const auto is_recent = [&] { return load_acquire(theirs.calls) - call < kRecentCalls - 1; };
  if (!is_recent()) return std::nullopt;
  const Signature signature = theirs.recent[call % kRecentCalls];
  return is_recent() ? std::optional(signature) : std::nullopt;
}

Error ControlBlock::raise_mismatch(int peer, uint64_t call) {
  const Signature ours = own().recent[call % kRecentCalls];
  const std::optional<Signature> theirs = signature_of(peer, call);
  if (theirs && (*theirs != ours || !read_signature(ours).is_eager))
    return raise(make_mismatch(call, rank_, ours, peer, *theirs));
  Failure failure = make_failure(
      Status::kMismatch, only(peer),
      fmt::format("ranks {} and {} differ in this call or in an earlier eager one", rank_, peer));
  failure.call = call;
  return raise(failure);
}

// Without a handshake, a rank may be waiting for a peer that made another call.
Result<> ControlBlock::check_same_call(const MissingRanks& missing, uint64_t call) {
  if (call == 0) return Ok{};
  const Signature& ours = own().recent[call % kRecentCalls];
  const auto lacks_handshake = [](const Call& made) {
    return made.is_eager || is_gather_or_scatter(made.collective);
  };
  const auto differs = [&](const std::optional<Signature>& theirs) {
    return theirs &&
           (lacks_handshake(read_signature(ours)) || lacks_handshake(read_signature(*theirs))) &&
           eager_digest(ours) != eager_digest(*theirs);
  };
  for (RankSet peers = missing(); peers != 0; peers &= peers - 1) {
    const int peer = std::countr_zero(peers);
    const bool has_gone_on = load_acquire(page().rank(peer).calls) > call;
    if (!has_gone_on && !differs(signature_of(peer, call))) continue;
    // Ask again: a peer that has gone on may have done its part just now.
    if ((missing() & only(peer)) != 0) return raise_mismatch(peer, call);
  }
  return Ok{};
}

// The slow path of a wait, after spinning. Updates RankPage::waited_us and calls the wait hook.
class ControlBlock::Stall {
 public:
  explicit Stall(ControlBlock& control, bool is_helper = false)
      : control_(control), is_helper_(is_helper) {}

  bool is_overdue() const { return timer_.waited() >= control_.timeout(); }

  // Returns the time waited so far. `slept` is the length of the sleep that just ended.
  Clock::duration tick(Clock::duration slept = {}) {
    const Clock::duration waited = timer_.advance(slept);
    if (is_helper_) return waited;
    const auto passed = std::chrono::floor<std::chrono::microseconds>(waited - counted_);
    counted_ += passed;
    // Several threads of a rank may wait at once, for messages.
    std::atomic_ref(control_.own().waited_us).fetch_add(passed.count(), std::memory_order_relaxed);
    if (waited - hooked_ >= control_.hook_.every) {
      hooked_ = waited;
      if (!control_.failed() && control_.hook_.interrupts()) control_.abort();
    }
    return waited;
  }

  template <class Arrived, class Check>
  Result<> until(Arrived arrived, Doorbell& doorbell, Check check) {
    Core& core = Core::of_this_thread();
    for (const auto end = tick() + kPollFor; !arrived() && tick() < end;) {
      if (is_helper_) {
        core.try_yield();
        continue;
      }
      store_release(control_.own().yielded_at, timer_.last_advance().time_since_epoch().count());
      // The awaited rank may need this core. If a peer shares it and we must not yield, sleep now.
      if (!core.try_yield([&] { return control_.peer_yielded_at(); }) && control_.shares_core())
        break;
    }
    if (arrived()) return Ok{};
    Sleeper sleeper(doorbell);
    for (auto longest = std::min<Clock::duration>(kFirstNap, nap()); !arrived(); longest = nap()) {
      QR_TRY(check());
      sleeper.sleep(longest);
      tick(longest);
    }
    return Ok{};
  }

  Clock::duration nap() const { return std::min<Clock::duration>(kNap, control_.hook_.every); }

 private:
  ControlBlock& control_;
  const bool is_helper_;
  WaitTimer timer_;
  Clock::duration counted_{};
  Clock::duration hooked_{};
};

// Whether any peer's last wait ran on the same core as this rank's.
bool ControlBlock::shares_core() const {
  const uint32_t core = load_acquire(own().core);
  for (int rank = 0; rank < world_; ++rank) {
    if (rank != rank_ && load_acquire(page().rank(rank).core) == core) return true;
  }
  return false;
}

Clock::time_point ControlBlock::peer_yielded_at() const {
  const uint32_t core = load_acquire(own().core);
  Clock::rep latest = 0;
  for (int rank = 0; rank < world_; ++rank) {
    RankPage& peer = page().rank(rank);
    if (load_acquire(peer.core) != core) continue;
    latest = std::max(latest, static_cast<Clock::rep>(load_acquire(peer.yielded_at)));
  }
  return Clock::time_point(Clock::duration(latest));
}

int ControlBlock::begin_wait(Wait wait) {
  const uint32_t core = sched_getcpu() + 1;
  if (!wait.is_helper && core != load_acquire(own().core)) store_release(own().core, core);
  return Core::of_this_thread().spins();
}

Result<> ControlBlock::await_slowly(const MissingRanks& missing, Wait wait) {
  Stall stall(*this, wait.is_helper);
  // The awaited ranks may themselves be waiting for one that has not made the call.
  const auto to_blame = [&] {
    const RankSet awaited = missing();
    const RankSet absent = behind(&RankPage::calls, wait.call);
    return awaited == 0 || absent == 0 || (awaited & absent) != 0 ? awaited : absent;
  };
  const auto check = [&]() -> Result<> {
    QR_TRY(check_stall(missing, false, wait));
    QR_TRY(check_same_call(missing, wait.call));
    const RankSet late = stall.is_overdue() ? to_blame() : 0;
    // None, if the last peer has arrived just now.
    return late != 0 ? check_stall([late] { return late; }, true, wait) : Ok{};
  };
  for (RankSet late = missing(); late != 0; late = missing()) {
    const int first = std::countr_zero(late);
    const auto arrived = [&] { return (missing() & only(first)) == 0; };
    QR_TRY(stall.until(arrived, page().rank(wait.sleeps_on_own ? rank_ : first).doorbell, check));
  }
  return Ok{};
}

Result<> ControlBlock::await_ranks(uint64_t RankPage::* counter, uint64_t target, uint64_t call) {
  return await([&] { return behind(counter, target); }, {call});
}

Result<> ControlBlock::await_daemon(uint64_t ticket, uint64_t call) {
  const auto arrived = [&] { return (load_acquire(own().done) & ~kReleased) >= ticket; };
  if (spin_until(arrived)) return Ok{};
  Stall stall(*this);
  return stall.until(arrived, own().doorbell, [&] {
    return check_stall(&RankPage::ready, ticket, stall.is_overdue(), call);
  });
}

void ControlBlock::await_device(const std::function<bool()>& is_idle) {
  Clock::duration nap{};
  for (Stall stall(*this); !is_idle();) {
    const Clock::duration waited = stall.tick(nap);
    if (waited > kPollGpuFor) {
      nap = std::min(waited / kNapFraction, stall.nap());
      std::this_thread::sleep_for(nap);
    } else if (waited > kPollFor) {
      Core::of_this_thread().try_yield();
    }
  }
}

}  // namespace qr
