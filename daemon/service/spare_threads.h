// Threads that are started in advance, for libraries that cannot handle a failed pthread_create.
//
// If pthread_create fails, gRPC aborts or queues work for a thread that does not exist, and the
// metrics server hangs. Checking the limit first is not enough, since other processes count against
// it too. So the daemon defines pthread_create, and lets a waiting thread run a library's function.
//
// A std::thread never gets a spare. Its constructor throws before the spares run short.
#pragma once

#include <cstddef>

#include "proto/base/result.h"

namespace qr::daemon {

// Gives every later thread the same stack size, whatever `ulimit -s` says.
Result<> fix_stack_size();

// Keeps a few spares from now on, for the threads that gRPC adds under load. Call it again to
// replace those that were used.
Result<> keep_spare_threads();

// Whether a library's pthread_create has failed on this thread since the last call.
bool take_thread_refusal();

// Spares for the library that this thread is about to start. Those left over end with the object.
class ReservedThreads {
 public:
  ReservedThreads() = default;
  ReservedThreads(const ReservedThreads&) = delete;
  ReservedThreads& operator=(const ReservedThreads&) = delete;
  ~ReservedThreads();

  Result<> reserve(size_t count);
};

}  // namespace qr::daemon
