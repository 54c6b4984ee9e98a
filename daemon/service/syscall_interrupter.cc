#include "daemon/service/syscall_interrupter.h"

#include <boost/intrusive/list.hpp>
#include <condition_variable>
#include <csignal>
#include <mutex>

namespace qr::daemon {
namespace {

constexpr int kSignal = SIGURG;
constexpr std::chrono::milliseconds kEvery{1};

std::mutex mutex;
std::condition_variable_any arrived;
boost::intrusive::list<Interruptible> interruptible_threads;

}  // namespace

Interruptible::Interruptible() {
  const std::scoped_lock lock(mutex);
  interruptible_threads.push_back(*this);
  arrived.notify_one();
}

Interruptible::~Interruptible() {
  const std::scoped_lock lock(mutex);
  interruptible_threads.erase(interruptible_threads.iterator_to(*this));
}

SyscallInterrupter::SyscallInterrupter() : thread_(run) {
  // Install an empty handler, since an ignored signal would interrupt nothing.
  struct sigaction action{};
  action.sa_handler = [](int) {};
  action.sa_flags = SA_RESTART;
  if (sigaction(kSignal, &action, nullptr) != 0)
    throw std::system_error(errno, std::generic_category(), "sigaction");
}

void SyscallInterrupter::run(const std::stop_token& stop) {
  std::unique_lock lock(mutex);
  while (arrived.wait(lock, stop, [] { return !interruptible_threads.empty(); })) {
    lock.unlock();
    std::this_thread::sleep_for(kEvery);
    lock.lock();
    // This cannot fail: a listed thread is alive, and a standard signal needs no queue slot.
    for (const Interruptible& one : interruptible_threads) (void)pthread_kill(one.thread_, kSignal);
  }
}

}  // namespace qr::daemon
