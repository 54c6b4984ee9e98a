// How a waiting thread uses its core before it sleeps.
#pragma once

#include <chrono>
#include <thread>

#include "proto/base/doorbell.h"

namespace qr {

// About a microsecond, and about twenty.
inline constexpr int kFewSpins = 64;
inline constexpr int kManySpins = 1024;

// After spinning, a thread polls for about as long as a sleep would cost.
inline constexpr std::chrono::microseconds kPollFor{100};

// A GPU cannot ring a doorbell, so it is polled: at full speed at first, and then with naps that
// add at most a fiftieth to the wait.
inline constexpr std::chrono::milliseconds kPollGpuFor{5};
inline constexpr int kNapFraction = 50;

// Returns whether the news came.
template <class Arrived>
bool spin_until(Arrived arrived, int spins = kFewSpins) {
  for (int i = 0; i < spins; ++i) {
    if (arrived()) return true;
    relax_cpu();
  }
  return false;
}

// What a thread has learned of its core from yielding it. A rank that takes the core gives it back
// at its own next wait. An unrelated busy process keeps it for a whole time slice, so beside one a
// waiter must not yield.
class Core {
 public:
  static Core& of_this_thread() {
    thread_local Core core;
    return core;
  }

  // For the start of a wait: few, if another thread has wanted the core of late.
  int spins() {
    if (crowded_waits_ == 0) return kManySpins;
    --crowded_waits_;
    return kFewSpins;
  }

  // Yields, unless that has cost a time slice of late. Returns whether it did. `peer_yielded_at()`
  // is when a peer last gave this core up: the time until then was spent on the job's own work.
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
  // So that finding out again takes at most a hundredth of the time.
  static constexpr int kShunFactor = 100;
  static constexpr std::chrono::seconds kLongestShun{1};

  int crowded_waits_ = 0;
  Clock::time_point no_yield_until_;
};

}  // namespace qr
