// Keeps a client's descriptors from holding up the daemon.
//
// A client can pass any descriptor over a socket, and the thread that reads or closes the
// connection may drop the last reference to it. If it is a socket with SO_LINGER, that close blocks
// for as long as the client likes, or until a signal arrives.
#pragma once

#include <pthread.h>

#include <boost/intrusive/list_hook.hpp>
#include <thread>

namespace qr::daemon {

// While this object exists, its thread gets periodic signals that interrupt blocking system calls.
// Constructing one cannot fail.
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

// The thread that signals Interruptible threads. Unlike a POSIX timer, it ignores `ulimit -i`.
class SyscallInterrupter {
 public:
  SyscallInterrupter();

 private:
  static void run(const std::stop_token& stop);

  std::jthread thread_;
};

}  // namespace qr::daemon
