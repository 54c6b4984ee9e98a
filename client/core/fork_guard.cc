#include "client/core/fork_guard.h"

#include <pthread.h>

#include <atomic>
#include <mutex>
#include <vector>

namespace qr::client {
namespace {

std::atomic<uint64_t> generation = 0;

struct OpenFds {
  std::mutex mutex;
  std::vector<int> fds;
};

// Never destroyed: a communicator may be left from a static destructor.
OpenFds& open_fds() {
  static OpenFds* const instance = [] {
    pthread_atfork([] { open_fds().mutex.lock(); }, [] { open_fds().mutex.unlock(); },
                   [] {
                     for (const int fd : open_fds().fds) close(fd);
                     open_fds().fds.clear();
                     ++generation;
                     open_fds().mutex.unlock();
                   });
    return new OpenFds;
  }();
  return *instance;
}

}  // namespace

uint64_t fork_generation() { return generation.load(std::memory_order_relaxed); }

PrivateFd::PrivateFd(Fd fd) : fd_(std::move(fd)) {
  const std::scoped_lock lock(open_fds().mutex);
  if (fd_) open_fds().fds.push_back(fd_.get());
}

PrivateFd::~PrivateFd() {
  const std::scoped_lock lock(open_fds().mutex);
  std::erase(open_fds().fds, fd_.get());
  fd_.reset();
}

}  // namespace qr::client
