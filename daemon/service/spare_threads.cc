#include "daemon/service/spare_threads.h"

#include <dlfcn.h>
#include <pthread.h>

#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "daemon/service/headroom.h"
#include "proto/base/error.h"

namespace qr::daemon {
namespace {

// glibc's default under `ulimit -s unlimited`, so GPU drivers are known to work with it.
constexpr size_t kStackBytes = 2 * kMiB;
constexpr size_t kKeptSpares = 4;

struct Task {
  void* (*function)(void*) = nullptr;  // null: end at once
  void* argument = nullptr;
};

int create_thread(pthread_t* thread, const pthread_attr_t* attributes, Task task) {
  static const auto create_in_libc =
      reinterpret_cast<decltype(&pthread_create)>(dlsym(RTLD_NEXT, "pthread_create"));
  if (!has_memory_for_thread(kStackBytes)) return ENOMEM;
  return create_in_libc(thread, attributes, task.function, task.argument);
}

// A stack of waiting threads. It has no destructor, since libraries start threads while the process
// exits.
class Spares {
 public:
  // Returns an errno.
  int fill(size_t count) {
    for (; size_ < count; ++size_) {
      auto spare = std::unique_ptr<Spare>(new (std::nothrow) Spare{.below = top_});
      if (!spare) return ENOMEM;
      if (const int code = create_thread(&spare->thread, nullptr, {await_task, spare.get()}))
        return code;
      top_ = spare.release();
    }
    return 0;
  }

  // Hands `task` to a spare thread. False if there is none.
  bool run(pthread_t* thread, bool detached, Task task) {
    if (size_ == 0) return false;
    --size_;
    Spare* const spare = std::exchange(top_, top_->below);
    *thread = spare->thread;
    // This cannot fail: the thread is alive, and nobody else has its handle.
    if (detached) (void)pthread_detach(spare->thread);
    const std::scoped_lock lock(spare->mutex);
    spare->task = task;
    spare->given.notify_one();
    return true;
  }

 private:
  struct Spare {
    Spare* below;
    pthread_t thread{};
    std::mutex mutex{};
    std::condition_variable given{};
    std::optional<Task> task{};
  };

  static void* await_task(void* own) {
    Task task;
    {
      const std::unique_ptr<Spare> spare(static_cast<Spare*>(own));
      std::unique_lock lock(spare->mutex);
      spare->given.wait(lock, [&] { return spare->task.has_value(); });
      task = spare->task.value_or(Task{});
    }
    return task.function != nullptr ? task.function(task.argument) : nullptr;
  }

  Spare* top_ = nullptr;
  size_t size_ = 0;
};

// Guards the spares, and keeps two new threads from counting on the same memory for their stacks.
std::mutex mutex;
Spares kept;
size_t kept_count = 0;
thread_local Spares reserved;
thread_local bool was_refused = false;

Result<> to_result(int code) {
  if (code == 0) return Ok{};
  return exhausted(std::system_error(code, std::generic_category()));
}

int start_thread(pthread_t* thread, const pthread_attr_t* attributes, Task task) {
  const std::scoped_lock lock(mutex);
  // std::thread passes no attributes; gRPC and the metrics server do.
  if (attributes == nullptr) {
    const int code = kept.fill(kept_count);
    return code != 0 ? code : create_thread(thread, nullptr, task);
  }
  int state = 0;
  size_t stack_bytes = 0;
  const bool can_use_spare = pthread_attr_getdetachstate(attributes, &state) == 0 &&
                             pthread_attr_getstacksize(attributes, &stack_bytes) == 0 &&
                             stack_bytes <= kStackBytes;
  const bool detached = state == PTHREAD_CREATE_DETACHED;
  if (can_use_spare && reserved.run(thread, detached, task)) return 0;
  const int code = create_thread(thread, attributes, task);
  if (code == 0 || (can_use_spare && kept.run(thread, detached, task))) return 0;
  was_refused = true;
  return code;
}

}  // namespace

Result<> fix_stack_size() {
  pthread_attr_t attributes;
  errno = pthread_attr_init(&attributes);
  if (errno == 0) errno = pthread_attr_setstacksize(&attributes, kStackBytes);
  if (errno == 0) errno = pthread_setattr_default_np(&attributes);
  if (errno != 0) return os_error(Status::kOutOfMemory, "cannot set the size of threads' stacks");
  return Ok{};
}

Result<> keep_spare_threads() {
  std::unique_lock lock(mutex);
  kept_count = kKeptSpares;
  const int code = kept.fill(kept_count);
  lock.unlock();
  return to_result(code);
}

bool take_thread_refusal() { return std::exchange(was_refused, false); }

Result<> ReservedThreads::reserve(size_t count) {
  std::unique_lock lock(mutex);
  const int code = reserved.fill(count);
  lock.unlock();
  return to_result(code);
}

ReservedThreads::~ReservedThreads() {
  for (pthread_t thread{}; reserved.run(&thread, true, {});) {
  }
}

}  // namespace qr::daemon

extern "C" __attribute__((visibility("default"))) int pthread_create(
    pthread_t* thread, const pthread_attr_t* attributes, void* (*function)(void*),
    void* argument) noexcept {
  return qr::daemon::start_thread(thread, attributes, {function, argument});
}
