#include "daemon/service/headroom.h"

#include <fcntl.h>
#include <malloc.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>

#include <atomic>
#include <cstring>

#include "proto/base/error.h"
#include "proto/wire/names.h"

namespace qr::daemon {
namespace {

// Kept free for refusing clients, metrics scrapes, a config reload and the watchdog.
constexpr int kSpareDescriptors = 8;
// Free heap that malloc retains, so that refusals work even if a limit drops below current use.
constexpr int kKeptHeapBytes = 4 * kMiB;
// glibc caches the stacks of ended threads, so new stacks must leave this much for later groups.
constexpr uint64_t kLeftByStacksBytes = 16 * kMiB;

// /proc/self/status. It stays open, since it is needed most when descriptors are scarce.
int status_file = -1;

uint64_t limit_of(int resource) {
  rlimit limit{};
  return getrlimit(resource, &limit) == 0 ? limit.rlim_cur : RLIM_INFINITY;
}

bool is_memory_limited() {
  return limit_of(RLIMIT_AS) != RLIM_INFINITY || limit_of(RLIMIT_DATA) != RLIM_INFINITY;
}

// Reads this process's usage from /proc/self/status, without allocating.
class Usage {
 public:
  Usage() {
    if (pread(status_file, text_.data(), text_.size() - 1, 0) < 0) text_[0] = '\0';
  }

  uint64_t address_space_bytes() const { return field("\nVmSize:") * kKiB; }
  uint64_t data_bytes() const { return field("\nVmData:") * kKiB; }
  uint64_t threads() const { return field("\nThreads:"); }

 private:
  uint64_t field(const char* key) const {
    const char* const found = std::strstr(text_.data(), key);
    return found != nullptr ? std::strtoull(found + std::strlen(key), nullptr, 10) : 0;
  }

  std::array<char, 8 * kKiB> text_{};
};

bool fits(int resource, uint64_t bytes, Reserve reserve) {
  const uint64_t limit = limit_of(resource);
  if (bytes > limit) return false;
  const auto wanted = static_cast<uint64_t>(reserve);
  // The reserve is for malloc, so free space inside the heap counts toward it.
  return limit - bytes >= wanted || limit - bytes + mallinfo2().fordblks >= wanted;
}

Result<> prepare_heap() {
  // NOLINTBEGIN(concurrency-mt-unsafe): no thread has started
  // Each extra arena would reserve 64 MiB of address space at once. Allocators other than glibc's
  // ignore these settings, and have no such arenas.
  (void)mallopt(M_ARENA_MAX, 1);
  (void)mallopt(M_MMAP_THRESHOLD, 2 * kKeptHeapBytes);
  (void)mallopt(M_TRIM_THRESHOLD, 2 * kKeptHeapBytes);
  // NOLINTEND(concurrency-mt-unsafe)
  void* volatile const kept = std::malloc(kKeptHeapBytes);
  if (kept == nullptr) return os_error(Status::kOutOfMemory, "cannot start");
  std::free(kept);
  return Ok{};
}

// Each rank costs two descriptors, and each part of a GPU buffer one.
Result<> raise_descriptor_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return os_error(Status::kDenied, "getrlimit failed");
  limit.rlim_cur = limit.rlim_max;
  // If this fails, the lower limit stays, and error messages name it.
  (void)setrlimit(RLIMIT_NOFILE, &limit);
  return Ok{};
}

}  // namespace

Result<> prepare_headroom() {
  QR_TRY(raise_descriptor_limit());
  status_file = open("/proc/self/status", O_RDONLY | O_CLOEXEC);
  if (status_file < 0) return os_error(Status::kDenied, "cannot open /proc/self/status");
  return prepare_heap();
}

bool has_memory(Reserve reserve, uint64_t private_bytes, uint64_t shared_bytes) {
  if (!is_memory_limited()) return true;
  const Usage usage;
  return fits(RLIMIT_AS, usage.address_space_bytes() + private_bytes + shared_bytes, reserve) &&
         fits(RLIMIT_DATA, usage.data_bytes() + private_bytes, reserve);
}

bool has_memory_for_thread(uint64_t stack_bytes) {
  if (!is_memory_limited()) return true;
  static std::atomic<uint64_t> most_threads = 0;
  const uint64_t threads = Usage().threads();
  // Below the peak thread count, a new thread reuses the cached stack of one that has ended.
  if (threads < most_threads) return has_memory(Reserve::kAfterGrant);
  most_threads = threads;
  return has_memory(Reserve::kAfterGrant, stack_bytes + kLeftByStacksBytes);
}

bool has_descriptors(int count) {
  int wanted = count + kSpareDescriptors;
  // Scan from the top: the kernel hands out the lowest free number, so high ones are mostly free.
  for (auto fd = static_cast<int>(limit_of(RLIMIT_NOFILE)) - 1; fd >= 0 && wanted > 0; --fd) {
    if (fcntl(fd, F_GETFD) < 0) --wanted;
  }
  return wanted == 0;
}

Result<> require_memory(Reserve reserve, uint64_t private_bytes, uint64_t shared_bytes) {
  if (has_memory(reserve, private_bytes, shared_bytes)) return Ok{};
  return exhausted(describe_errno(ENOMEM));
}

Result<> require_descriptors(int count) {
  if (has_descriptors(count)) return Ok{};
  return exhausted(describe_errno(EMFILE));
}

std::unique_lock<std::mutex> turn_to_map() {
  static std::mutex turn;
  return limit_of(RLIMIT_AS) != RLIM_INFINITY ? std::unique_lock(turn)
                                              : std::unique_lock<std::mutex>();
}

Error exhausted(const std::string& cause) {
  // Once a second at most, so that no user fills the log.
  static std::atomic<time_t> logged_at = 0;
  if (const time_t now = time(nullptr); logged_at.exchange(now) != now)
    spdlog::error("event=exhausted cause={}", in_quotes(cause));
  return error(Status::kOutOfMemory, "the daemon is at a limit: {}", cause);
}

Error exhausted(const std::exception& failure) { return exhausted(describe_exception(failure)); }

}  // namespace qr::daemon
