#include "proto/base/doorbell.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>

namespace qr {

void ring_doorbell(Doorbell& doorbell) {
  // Pairs with the fence in Sleeper: either the sleeper sees our store, or we see the sleeper.
  std::atomic_thread_fence(std::memory_order_seq_cst);
  if (load_acquire(doorbell.sleepers) != 0) wake_sleepers(doorbell);
}

// Futex results are ignored: on mapped, aligned memory no failure is one that the caller could fix,
// and a sleeper rechecks its condition however the sleep ended.
void wake_sleepers(Doorbell& doorbell) {
  std::atomic_ref(doorbell.rings).fetch_add(1);
  syscall(SYS_futex, &doorbell.rings, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

Sleeper::Sleeper(Doorbell& doorbell)
    : doorbell_(doorbell), rings_seen_(load_acquire(doorbell.rings)) {
  std::atomic_ref(doorbell_.sleepers).fetch_add(1);
  std::atomic_thread_fence(std::memory_order_seq_cst);
}

Sleeper::~Sleeper() { std::atomic_ref(doorbell_.sleepers).fetch_sub(1); }

void Sleeper::sleep(std::chrono::nanoseconds at_most) {
  const auto seconds = std::chrono::floor<std::chrono::seconds>(at_most);
  const timespec timeout{.tv_sec = seconds.count(), .tv_nsec = (at_most - seconds).count()};
  syscall(SYS_futex, &doorbell_.rings, FUTEX_WAIT, rings_seen_, &timeout, nullptr, 0);
  rings_seen_ = load_acquire(doorbell_.rings);
}

void relax_cpu() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace qr
