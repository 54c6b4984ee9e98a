#include "tests/simulator/device/memory.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <mutex>

#include "proto/base/error.h"
#include "proto/base/limits.h"
#include "tests/simulator/device/block.h"

namespace qr::sim {
namespace {

namespace fs = std::filesystem;

std::string name_of(int gpu) {
  return fmt::format("{}-gpu-{}.", fs::path(machine().folder).filename().native(), gpu);
}

bool is_on(int gpu, std::string_view path) {
  const size_t name = path.find("/memfd:");
  return name != std::string_view::npos && path.find(name_of(gpu), name) != std::string_view::npos;
}

// Adds the sizes of the allocations that a process holds, by inode. It may exit meanwhile.
void find_holdings(const fs::path& process, int gpu, std::map<uint64_t, uint64_t>& sizes) {
  std::ifstream maps(process / "maps");
  for (std::string line; std::getline(maps, line);) {
    uint64_t start = 0;
    uint64_t end = 0;
    uint64_t inode = 0;
    if (is_on(gpu, line) &&
        sscanf(line.c_str(), "%lx-%lx %*s %*s %*s %lu", &start, &end, &inode) == 3)
      sizes[inode] = end - start;
  }
  std::error_code gone;
  for (fs::directory_iterator fd(process / "fd", gone), end; fd != end; fd.increment(gone)) {
    struct stat file{};
    if (is_on(gpu, fs::read_symlink(*fd, gone).native()) && stat(fd->path().c_str(), &file) == 0)
      sizes[file.st_ino] = file.st_size;
  }
}

}  // namespace

AddressSpace& AddressSpace::of_process() {
  static auto* const kSpace = new AddressSpace;
  return *kSpace;
}

void AddressSpace::add(const Region& region) {
  const std::scoped_lock lock(mutex_);
  (regions_[region.base] = region).id = ++last_id_;
}

void AddressSpace::share(const void* base) {
  const std::scoped_lock lock(mutex_);
  Block::forget_addresses();
  regions_.at(base).is_private = false;
}

std::optional<Region> AddressSpace::remove(const void* base) {
  const std::scoped_lock lock(mutex_);
  Block::forget_addresses();
  const auto node = regions_.extract(base);
  return node ? std::optional(node.mapped()) : std::nullopt;
}

std::optional<Region> AddressSpace::look_up(const void* address) const {
  const auto lock = hold();
  const Region* const region = find(address);
  return region != nullptr ? std::optional(*region) : std::nullopt;
}

const Region* AddressSpace::find(const void* address) const {
  const auto after = regions_.upper_bound(address);
  if (after == regions_.begin() || !std::prev(after)->second.holds(address)) return nullptr;
  return &std::prev(after)->second;
}

Result<Fd> create_memory(int gpu, size_t size_bytes) {
  // Adding up the node's memory takes milliseconds, so small allocations go unchecked.
  if (size_bytes >= 1024 * kMiB && size_bytes + used_bytes(gpu) > machine().memory_bytes)
    return Error{Status::kOutOfMemory, "out of memory"};
  Fd memory(memfd_create(name_of(gpu).c_str(), MFD_CLOEXEC));
  // Enough to show up code that expects zeros, without the cost of touching every page.
  const std::string litter(std::min<size_t>(size_bytes, 16 * kKiB), '\xcd');
  if (!memory || ftruncate(memory.get(), static_cast<off_t>(size_bytes)) != 0 ||
      pwrite(memory.get(), litter.data(), litter.size(), 0) < 0) {
    return os_error(Status::kOutOfMemory, "cannot make GPU memory");
  }
  return memory;
}

std::optional<int> home_of(const Fd& memory) {
  std::error_code closed;
  const fs::path path = fs::read_symlink(fmt::format("/proc/self/fd/{}", memory.get()), closed);
  for (int gpu = 0; gpu < machine().gpus; ++gpu) {
    if (is_on(gpu, path.native())) return gpu;
  }
  return std::nullopt;
}

Result<std::byte*> map_memory(const Fd& memory, Region region) {
  void* const base =
      mmap(nullptr, region.size_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, memory.get(), 0);
  if (base == MAP_FAILED) return os_error(Status::kOutOfMemory, "cannot map GPU memory");
  madvise(base, region.size_bytes, MADV_DONTFORK);
  region.base = static_cast<std::byte*>(base);
  AddressSpace::of_process().add(region);
  return region.base;
}

bool unmap_memory(void* base) {
  const std::optional<Region> region = AddressSpace::of_process().remove(base);
  if (region && region->fd >= 0) close(region->fd);
  return region && munmap(base, region->size_bytes) == 0;
}

uint64_t used_bytes(int gpu) {
  std::map<uint64_t, uint64_t> sizes;
  for (const fs::directory_entry& entry : fs::directory_iterator("/proc")) {
    if (std::isdigit(entry.path().filename().native()[0]) != 0) find_holdings(entry, gpu, sizes);
  }
  uint64_t total = 0;
  for (const auto& [inode, size_bytes] : sizes) total += size_bytes;
  return total;
}

void fill_memory(std::byte* memory, int value, size_t size_bytes) {
  const size_t pages_bytes = size_bytes - size_bytes % getpagesize();
  // It fails unless the memory starts on a page.
  const bool is_zeroed = value == 0 && madvise(memory, pages_bytes, MADV_REMOVE) == 0;
  const size_t done = is_zeroed ? pages_bytes : 0;
  std::memset(memory + done, value, size_bytes - done);
}

}  // namespace qr::sim
