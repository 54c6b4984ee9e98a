#include "proto/base/host_heap.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <atomic>
#include <map>
#include <mutex>

#include "proto/base/error.h"
#include "proto/base/host_memory.h"
#include "proto/base/limits.h"

namespace qr::host_heap {
namespace {

// Each is a mapping of its own, and Linux allows a process about 65,000 of those.
constexpr size_t kMaxAllocations = 4096;

struct Allocation {
  Mapping mapping;
  uint64_t size_bytes;
  uint64_t file_offset;
  bool is_inherited = false;  // through a fork, so its pages are the parent's
};

struct Heap {
  std::mutex mutex;
  Fd fd;
  uint64_t file_bytes = 0;
  std::map<const std::byte*, Allocation> allocations;
};

std::atomic<bool> has_allocated = false;

// Never destroyed: a program may free from a static destructor.
Heap& heap() {
  static Heap* const instance = [] {
    const auto in_child = [] {
      heap().fd.reset();
      heap().file_bytes = 0;
      for (auto& [address, allocation] : heap().allocations) allocation.is_inherited = true;
      heap().mutex.unlock();
    };
    auto* const created = new Heap;
    pthread_atfork([] { heap().mutex.lock(); }, [] { heap().mutex.unlock(); }, in_child);
    return created;
  }();
  return *instance;
}

Result<> create_file(Heap& own) {
  if (!own.fd) own.fd.reset(memfd_create("qreduce-heap", MFD_CLOEXEC));
  if (!own.fd) return os_error(Status::kOutOfMemory, "cannot create shared host memory");
  return Ok{};
}

Result<> grow_file(Heap& own, uint64_t size_bytes) {
  const uint64_t file_bytes = own.file_bytes + size_bytes;
  // Past this limit, ftruncate would raise SIGXFSZ.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && file_bytes > limit.rlim_cur) {
    return error(Status::kOutOfMemory,
                 "{} more bytes of shared host memory would pass the file size limit (ulimit -f)",
                 size_bytes);
  }
  if (ftruncate(own.fd.get(), static_cast<off_t>(file_bytes)) != 0)
    return os_error(Status::kOutOfMemory, "cannot create {} bytes of host memory", size_bytes);
  own.file_bytes = file_bytes;
  return Ok{};
}

}  // namespace

Result<std::byte*> allocate(size_t size_bytes) {
  if (size_bytes > machine_bytes()) {
    return error(Status::kOutOfMemory, "asked for {} bytes; the machine has {} bytes of memory",
                 size_bytes, machine_bytes());
  }
  size_bytes = round_up(std::max<size_t>(size_bytes, 1), page_bytes());
  Heap& own = heap();
  const std::scoped_lock lock(own.mutex);
  if (own.allocations.size() == kMaxAllocations) {
    return error(Status::kOutOfMemory, "this process has {} host allocations, which is the limit",
                 kMaxAllocations);
  }
  QR_TRY(create_file(own));
  const uint64_t offset = own.file_bytes;
  QR_TRY(grow_file(own, size_bytes));
  const Mapping mapping = QR_TRY(map_host_memory(own.fd, size_bytes, offset));
  own.allocations[mapping.get()] = {mapping, size_bytes, offset};
  has_allocated = true;
  return mapping.get();
}

Result<> free(void* memory) {
  Heap& own = heap();
  const std::scoped_lock lock(own.mutex);
  const auto node = own.allocations.extract(static_cast<const std::byte*>(memory));
  if (!node) {
    return error(Status::kInvalidArgument, "{} is not from qr_host_alloc, or was freed already",
                 memory);
  }
  // Returns the pages although peers may still map them. If it fails, they go with the process.
  if (const Allocation& freed = node.mapped(); !freed.is_inherited) {
    (void)fallocate(own.fd.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                    static_cast<off_t>(freed.file_offset), static_cast<off_t>(freed.size_bytes));
  }
  return Ok{};
}

RemoteBytes locate(const std::byte* data, size_t size_bytes) {
  const auto address = reinterpret_cast<uintptr_t>(data);
  const RemoteBytes elsewhere{address, 0, 0, 0};
  if (!has_allocated) return elsewhere;
  Heap& own = heap();
  const std::scoped_lock lock(own.mutex);
  auto next = own.allocations.upper_bound(data);
  if (next == own.allocations.begin()) return elsewhere;
  const auto& [first, allocation] = *--next;
  const auto start = reinterpret_cast<uintptr_t>(first);
  if (allocation.is_inherited || address - start + size_bytes > allocation.size_bytes)
    return elsewhere;
  return {address, start, allocation.size_bytes, allocation.file_offset};
}

Result<File> file() {
  Heap& own = heap();
  const std::scoped_lock lock(own.mutex);
  QR_TRY(create_file(own));
  struct stat status{};
  if (fstat(own.fd.get(), &status) != 0)
    return os_error(Status::kOutOfMemory, "cannot inspect shared host memory");
  return File{own.fd.get(), status.st_ino};
}

}  // namespace qr::host_heap
