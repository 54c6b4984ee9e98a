// The sleeping phase of a wait on shared memory. polling.h has the spinning and yielding before it.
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

// Call after the store that waiters are waiting for. Makes a system call only if someone sleeps.
void ring_doorbell(Doorbell& doorbell);
// As ring_doorbell(), but it does not trust the count of sleepers, which any rank can overwrite.
void wake_sleepers(Doorbell& doorbell);

// As ring_doorbell(), without the fence, which would wait for the store to leave the core. It can
// miss a thread that becomes a sleeper at the same moment, so that one's first sleep must be short.
inline void tap_doorbell(Doorbell& doorbell) {
  std::atomic_signal_fence(std::memory_order_seq_cst);
  if (load_acquire(doorbell.sleepers) != 0) wake_sleepers(doorbell);
}

// Registers the thread as a sleeper for the object's lifetime. To miss no wake-up, check the
// awaited condition before each sleep().
class Sleeper {
 public:
  explicit Sleeper(Doorbell& doorbell);
  Sleeper(const Sleeper&) = delete;
  Sleeper& operator=(const Sleeper&) = delete;
  ~Sleeper();

  void sleep(std::chrono::nanoseconds at_most);

 private:
  Doorbell& doorbell_;
  uint32_t rings_seen_;
};

void relax_cpu();

// The application's on_wait callback, called periodically during a wait. Nonzero aborts the wait.
struct WaitHook {
  int (*function)(void*) = nullptr;
  void* context = nullptr;
  std::chrono::microseconds every{50'000};

  bool interrupts() const { return function != nullptr && function(context) != 0; }
};

// Returns when `arrived()` is true, the doorbell has rung, or `at_most` has passed.
template <class Arrived>
void sleep_until(Doorbell& doorbell, Arrived arrived, std::chrono::nanoseconds at_most) {
  Sleeper sleeper(doorbell);
  if (!arrived()) sleeper.sleep(at_most);
}

}  // namespace qr
