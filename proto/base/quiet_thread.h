// A thread on which the application's signal handlers never run. The drop-ins use it too.
#pragma once

#include <pthread.h>

#include <csignal>
#include <thread>
#include <utility>

namespace qr {

// Signals are blocked in the creator, whose mask the thread inherits. Blocking them in the new
// thread would be too late.
template <class Body>
std::jthread start_quiet_thread(Body body) {
  struct AllBlocked {
    sigset_t before{};
    AllBlocked() {
      sigset_t all;
      sigfillset(&all);
      pthread_sigmask(SIG_BLOCK, &all, &before);
    }
    AllBlocked(const AllBlocked&) = delete;
    AllBlocked& operator=(const AllBlocked&) = delete;
    ~AllBlocked() { pthread_sigmask(SIG_SETMASK, &before, nullptr); }
  };
  const AllBlocked blocked;
  return std::jthread(std::move(body));
}

}  // namespace qr
