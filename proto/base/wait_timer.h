// Times a wait, leaving out any time for which this process was stopped.
#pragma once

#include <algorithm>
#include <chrono>
#include <utility>

namespace qr {

using Clock = std::chrono::steady_clock;

// The longest sleep of a thread that has a deadline to watch.
inline constexpr std::chrono::milliseconds kNap{50};

// Every clock keeps running while a process is suspended (as by SIGSTOP). So a waiter sleeps in
// short naps, and any time by which a nap overruns is treated as a suspension.
class WaitTimer {
 public:
  // Returns the time waited so far. `nap` is the longest that the thread meant to sleep since the
  // last call.
  Clock::duration advance(Clock::duration nap = {}) {
    const Clock::time_point now = Clock::now();
    return waited_ += std::min(now - std::exchange(last_, now), nap + kSchedulingDelay);
  }
  Clock::duration waited() const { return waited_; }
  Clock::time_point last_advance() const { return last_; }

 private:
  static constexpr std::chrono::milliseconds kSchedulingDelay{20};

  Clock::time_point last_ = Clock::now();
  Clock::duration waited_{};
};

// How often the watcher thread updates RankPage::awake_ms, which kernels read for their timeout.
constexpr std::chrono::milliseconds awake_period(std::chrono::milliseconds timeout) {
  return std::max(timeout / 16, kNap);
}

// The most by which a kernel extends its timeout while its process is suspended.
inline constexpr std::chrono::hours kLongestSuspension{24};

}  // namespace qr
