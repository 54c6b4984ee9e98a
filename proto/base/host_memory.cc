#include "proto/base/host_memory.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <boost/interprocess/managed_external_buffer.hpp>
#include <boost/interprocess/mapped_region.hpp>

#include "proto/base/error.h"
#include "proto/base/limits.h"

namespace qr {
namespace {

namespace ipc = boost::interprocess;

// Adapts a descriptor to the interface that Boost's mapped_region expects.
struct Mappable {
  int fd;
  ipc::mapping_handle_t get_mapping_handle() const { return {fd, false}; }
};

}  // namespace

size_t page_bytes() { return ipc::mapped_region::get_page_size(); }

size_t machine_bytes() { return static_cast<size_t>(sysconf(_SC_PHYS_PAGES)) * page_bytes(); }

Result<Mapping> map_host_memory(const Fd& fd, size_t size_bytes, uint64_t offset) {
  try {
    const auto region = std::make_shared<ipc::mapped_region>(Mappable{fd.get()}, ipc::read_write,
                                                             offset, size_bytes);
    return Mapping(region, static_cast<std::byte*>(region->get_address()));
  } catch (const ipc::interprocess_exception& failure) {
    return error(Status::kOutOfMemory, "cannot map {} bytes of shared host memory: {}", size_bytes,
                 describe_errno(failure.get_native_error()));
  }
}

Result<HostMemory> create_host_memory(int parts, size_t part_bytes) {
  const size_t page = page_bytes();
  const auto count = static_cast<size_t>(parts);
  if (part_bytes > machine_bytes() / count) {
    return error(Status::kOutOfMemory,
                 "{} ranks asked for {} bytes each; the machine has {} bytes of memory", parts,
                 part_bytes, machine_bytes());
  }

  HostMemory memory;
  // The allocator keeps a header before each part, and needs room to align the part.
  const size_t rounded = round_up(part_bytes, page);
  memory.size_bytes = count * (rounded + 2 * page) + 2 * page;
  memory.fd.reset(memfd_create("qreduce", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!memory.fd || ftruncate(memory.fd.get(), static_cast<off_t>(memory.size_bytes)) != 0 ||
      fcntl(memory.fd.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return os_error(Status::kOutOfMemory, "cannot create {} bytes of shared host memory",
                    memory.size_bytes);
  }
  memory.mapping = QR_TRY(map_host_memory(memory.fd, memory.size_bytes));

  // Boost keeps its metadata inside the memory, so use it only before any rank can write there.
  ipc::managed_external_buffer segment(ipc::create_only, memory.mapping.get(), memory.size_bytes);
  for (size_t i = 0; i < count; ++i) {
    const void* part = segment.allocate_aligned(rounded, page, std::nothrow);
    if (part == nullptr) return error(Status::kOutOfMemory, "cannot divide shared host memory");
    memory.offsets.push_back(static_cast<const std::byte*>(part) - memory.mapping.get());
  }
  // Punching a hole zeroes that metadata and frees its pages.
  if (madvise(memory.mapping.get(), memory.size_bytes, MADV_REMOVE) != 0) {
    return os_error(Status::kOutOfMemory, "cannot clear shared host memory");
  }
  return memory;
}

}  // namespace qr
