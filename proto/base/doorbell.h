// Sleeping until another process has written a word. See polling.h for the time before that.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

#include "proto/base/wait_timer.h"

namespace qr {

// A futex in shared memory, on which a thread sleeps until another process has written a word.
struct Doorbell {
  uint32_t rings;
  uint32_t sleepers;
};

template <class T>
T load_acquire(T& word) {
  return std::atomic_ref(word).load(std::memory_order_acquire);
}

template <class T>
void store_release(T& word, std::type_identity_t<T> value) {
  std::atomic_ref(word).store(value, std::memory_order_release);
}

// Call after storing the news. It makes a system call only if someone sleeps.
void ring_doorbell(Doorbell& doorbell);
// As ring_doorbell(), but it does not trust the count of sleepers, which any rank can overwrite.
void wake_sleepers(Doorbell& doorbell);

// While it lives, ring_doorbell() knows that someone may sleep. Test for the news between its
// construction and sleep(), and no ring is missed.
class Sleeper {
 public:
  explicit Sleeper(Doorbell& doorbell);
  Sleeper(const Sleeper&) = delete;
  Sleeper& operator=(const Sleeper&) = delete;
  ~Sleeper();

  void sleep(std::chrono::nanoseconds at_most) const;

 private:
  Doorbell& doorbell_;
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

// Returns when the news has come, the doorbell has rung, or `at_most` has passed.
template <class Arrived>
void sleep_until(Doorbell& doorbell, Arrived arrived, std::chrono::nanoseconds at_most) {
  const Sleeper sleeper(doorbell);
  if (!arrived()) sleeper.sleep(at_most);
}

}  // namespace qr
