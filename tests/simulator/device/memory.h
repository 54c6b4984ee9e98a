// Device memory, and which GPUs of this process have mapped what.
//
// An allocation is a memfd, so it lives as long as any process holds or maps it, as CUDA's does.
#pragma once

#include <map>
#include <optional>
#include <shared_mutex>

#include "proto/base/fd.h"
#include "proto/base/result.h"
#include "tests/simulator/device/machine.h"

namespace qr::sim {

struct Region {
  std::byte* base = nullptr;
  size_t size_bytes = 0;
  int home = kHost;
  uint32_t readers = 0;     // a bit for each GPU that may touch it
  bool is_private = false;  // no other GPU or process can map it
  int fd = -1;  // kept open for the application's own allocations, which it may share later
  uint64_t id = 0;

  bool holds(const void* address, size_t bytes = 1) const {
    const auto* const first = static_cast<const std::byte*>(address);
    return first >= base && first + bytes <= base + size_bytes;
  }
  bool is_open_to(int gpu) const { return (readers >> gpu & 1) != 0; }
};

class AddressSpace {
 public:
  static AddressSpace& of_process();

  void add(const Region& region);
  // Private memory is no longer that.
  void share(const void* base);
  // The caller unmaps it afterwards. Kernels that still use it then fault.
  std::optional<Region> remove(const void* base);
  std::optional<Region> look_up(const void* address) const;

  // The device thread holds this while it works, and then uses find().
  [[nodiscard]] auto hold() const { return std::shared_lock(mutex_); }
  const Region* find(const void* address) const;

 private:
  mutable std::shared_mutex mutex_;
  std::map<const void*, Region> regions_;
  uint64_t last_id_ = 0;
};

// It is not zero.
Result<Fd> create_memory(int gpu, size_t size_bytes);
// The GPU that create_memory() made it on, if it did.
std::optional<int> home_of(const Fd& memory);
// The base of `region` is left to this.
Result<std::byte*> map_memory(const Fd& memory, Region region);
bool unmap_memory(void* base);

// Of every process in the node.
uint64_t used_bytes(int gpu);

// As memset, but gives whole pages of zeros back to the system.
void fill_memory(std::byte* memory, int value, size_t size_bytes);

}  // namespace qr::sim
