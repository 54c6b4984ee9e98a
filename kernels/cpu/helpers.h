// The threads that help a rank's own thread with a large call. They sleep between calls.
#pragma once

#include <atomic>
#include <functional>
#include <thread>
#include <vector>

namespace qr::cpu {

class Helpers {
 public:
  using Work = std::function<void(uint32_t thread)>;

  // `threads` counts the caller's, which is number 0.
  explicit Helpers(uint32_t threads);

  // Runs `work` on the first `threads` threads, and waits for all of them. Only thread 0 may throw.
  void run(uint32_t threads, const Work& work);

 private:
  struct Helper {
    Helper() = default;
    Helper(const Helper&) = delete;
    Helper& operator=(const Helper&) = delete;
    ~Helper();

    void give(const Work* next);

    std::atomic<const Work*> work = nullptr;  // null while it is idle
    std::jthread thread;
  };

  std::vector<Helper> helpers_;
};

}  // namespace qr::cpu
