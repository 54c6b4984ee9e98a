// Keeps a client's descriptors from holding up the daemon.
//
// A client can send any descriptor along, and whoever reads or closes the connection may be the
// last to close it. For a lingering socket, that waits as long as its owner likes, or until a
// signal.
#pragma once

#include <pthread.h>

#include <boost/intrusive/list_hook.hpp>
#include <thread>

namespace qr::daemon {

// While it lives, signals interrupt the waits of the thread that made it. It cannot fail.
class Interruptible : public boost::intrusive::list_base_hook<> {
 public:
  Interruptible();
  Interruptible(const Interruptible&) = delete;
  Interruptible& operator=(const Interruptible&) = delete;
  ~Interruptible();

 private:
  friend class SyscallInterrupter;
  const pthread_t thread_ = pthread_self();
};

// The thread that sends those signals. Unlike a timer's, they arrive whatever `ulimit -i` says.
class SyscallInterrupter {
 public:
  SyscallInterrupter();

 private:
  static void run(const std::stop_token& stop);

  std::jthread thread_;
};

}  // namespace qr::daemon
