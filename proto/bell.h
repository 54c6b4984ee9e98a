// Waiting for a word that another process writes: spin briefly, then sleep on a bell.
#pragma once

#include <atomic>
#include <chrono>
#include <thread>

#include "proto/page.h"

namespace qr {

using Clock = std::chrono::steady_clock;

template <class T>
T load_acquire(T& word) {
  return std::atomic_ref(word).load(std::memory_order_acquire);
}

template <class T>
void store_release(T& word, std::type_identity_t<T> value) {
  std::atomic_ref(word).store(value, std::memory_order_release);
}

// Call after storing the news. It makes a system call only if someone sleeps.
void ring(Bell& bell);

// While it lives, ring() knows that someone may sleep. Test for the news between its construction
// and sleep(), and no ring is missed.
class Sleeper {
 public:
  explicit Sleeper(Bell& bell);
  Sleeper(const Sleeper&) = delete;
  Sleeper& operator=(const Sleeper&) = delete;
  ~Sleeper();

  void sleep(std::chrono::nanoseconds at_most) const;

 private:
  Bell& bell_;
  uint32_t rings_seen_;
};

void relax_cpu();

// What the application wants done while one of its threads waits.
struct WaitHook {
  int (*function)(void*) = nullptr;
  void* context = nullptr;
  std::chrono::microseconds every{50'000};

  bool interrupts() const { return function != nullptr && function(context) != 0; }
};

// About a microsecond, and about twenty.
inline constexpr int kFewSpins = 64;
inline constexpr int kManySpins = 1024;

// Returns whether the news came.
template <class Arrived>
bool spin_until(Arrived arrived, int spins = kFewSpins) {
  for (int i = 0; i < spins; ++i) {
    if (arrived()) return true;
    relax_cpu();
  }
  return false;
}

// Between spinning and sleeping a thread yields, for about as long as a sleep would cost: with more
// ranks than cores, the rank that it waits for may need this core.
inline constexpr std::chrono::microseconds kYieldFor{100};

// A GPU cannot ring a bell, so it is polled: at full speed at first, and then with naps that add at
// most a fiftieth to the wait.
inline constexpr std::chrono::milliseconds kPollGpuFor{5};
inline constexpr int kNapFraction = 50;

// Returns when the news has come, the bell has rung, or `at_most` has passed.
template <class Arrived>
void sleep_until(Bell& bell, Arrived arrived, std::chrono::nanoseconds at_most) {
  const Sleeper sleeper(bell);
  if (!arrived()) sleeper.sleep(at_most);
}

}  // namespace qr
