#include "daemon/impatience.h"

#include <unistd.h>

#include <csignal>
#include <mutex>

namespace qr::daemon {
namespace {

constexpr int kSignal = SIGURG;
constexpr timespec kEvery{.tv_sec = 0, .tv_nsec = 1'000'000};

// An ignored signal would interrupt nothing.
void handle_signal() {
  struct sigaction action{};
  action.sa_handler = [](int) {};
  action.sa_flags = SA_RESTART;
  sigaction(kSignal, &action, nullptr);
}

}  // namespace

Impatience::Impatience() {
  static std::once_flag handled;
  std::call_once(handled, handle_signal);
  sigevent event{};
  event.sigev_notify = SIGEV_THREAD_ID;
  event.sigev_signo = kSignal;
  event._sigev_un._tid = gettid();
  timer_t timer{};
  if (timer_create(CLOCK_MONOTONIC, &event, &timer) != 0) return;
  timer_ = timer;
  const itimerspec times{kEvery, kEvery};
  timer_settime(timer, 0, &times, nullptr);
}

Impatience::~Impatience() {
  if (timer_) timer_delete(*timer_);
}

}  // namespace qr::daemon
