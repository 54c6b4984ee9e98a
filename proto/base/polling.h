// How a waiting thread uses its core before it sleeps.
#pragma once

#include <chrono>
#include <thread>

#include "proto/base/doorbell.h"

namespace qr {

// Spin counts that last about 1 µs and about 20 µs.
inline constexpr int kFewSpins = 64;
inline constexpr int kManySpins = 1024;

// After spinning, a thread polls for about as long as a sleep would cost.
inline constexpr std::chrono::microseconds kPollFor{100};

// The length of a wait's first sleep: see tap_doorbell(). Any store has landed by its end.
inline constexpr std::chrono::microseconds kFirstNap{200};

// A GPU cannot ring a doorbell, so the host polls it: at full speed for kPollGpuFor, then with
// sleeps of at most 1/kNapFraction of the time waited so far.
inline constexpr std::chrono::milliseconds kPollGpuFor{5};
inline constexpr int kNapFraction = 50;

// Returns whether `arrived()` became true within `spins` tries.
template <class Arrived>
bool spin_until(Arrived arrived, int spins = kFewSpins) {
  for (int i = 0; i < spins; ++i) {
    if (arrived()) return true;
    relax_cpu();
  }
  return false;
}

// Tracks contention for this thread's core, judged by how long yields take. Yielding to a peer rank
// is cheap, as the peer yields back at its next wait. An unrelated busy process keeps the core for
// a whole time slice, so a waiter that shares a core with one must not yield.
class Core {
 public:
  static Core& of_this_thread() {
    thread_local Core core;
    return core;
  }

  // How many spins a wait starts with: few, if another thread has recently wanted the core.
  int spins() {
    if (crowded_waits_ == 0) return kManySpins;
    --crowded_waits_;
    return kFewSpins;
  }

  // Yields, unless a recent yield cost a whole time slice. Returns whether it yielded.
  // `peer_yielded_at()` is when a peer last yielded this core: the time up to then went to the
  // job's own work, and does not count as lost.
  template <class PeerYieldedAt>
  bool try_yield(PeerYieldedAt peer_yielded_at) {
    const Clock::time_point before = Clock::now();
    if (before < no_yield_until_) return false;
    std::this_thread::yield();
    const Clock::time_point after = Clock::now();
    if (after - before <= kIdleYield) return true;
    if (after - before > kTimeSlice && after - kTimeSlice > peer_yielded_at()) {
      no_yield_until_ =
          after + std::min<Clock::duration>((after - before) * kShunFactor, kLongestShun);
    } else {
      crowded_waits_ = kCrowdedWaits;
    }
    return true;
  }
  bool try_yield() { return try_yield(Clock::time_point::min); }

 private:
  // A yield that takes longer has let another thread run.
  static constexpr std::chrono::microseconds kIdleYield{3};
  static constexpr std::chrono::microseconds kTimeSlice{700};
  static constexpr int kCrowdedWaits = 64;
  // After a costly yield, stop yielding for this many times as long, so retries cost at most 1 %.
  static constexpr int kShunFactor = 100;
  static constexpr std::chrono::seconds kLongestShun{1};

  int crowded_waits_ = 0;
  Clock::time_point no_yield_until_;
};

}  // namespace qr
