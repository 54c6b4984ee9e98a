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

// Spins and then yields for about as long as sleeping would cost. Returns whether the news came.
template <class Arrived>
bool spin_until(Arrived arrived) {
  constexpr int kSpins = 64;
  constexpr std::chrono::microseconds kYieldFor{100};
  for (int i = 0; i < kSpins; ++i) {
    if (arrived()) return true;
    relax_cpu();
  }
  // With more ranks than cores, the rank that we wait for may need this core.
  for (const auto end = Clock::now() + kYieldFor; Clock::now() < end; std::this_thread::yield()) {
    if (arrived()) return true;
  }
  return false;
}

// Returns when the news has come, the bell has rung, or `at_most` has passed.
template <class Arrived>
void sleep_until(Bell& bell, Arrived arrived, std::chrono::nanoseconds at_most) {
  const Sleeper sleeper(bell);
  if (!arrived()) sleeper.sleep(at_most);
}

}  // namespace qr
