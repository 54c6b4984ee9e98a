// Host memory that one process allocates by itself, and that its peers can then map. All of it
// comes from one memfd, whose offsets are never used twice, so a peer's old mapping is harmless.
#pragma once

#include <cstdint>

#include "proto/base/result.h"

namespace qr {

// Where bytes lie in a process, as its peers need to know it.
struct RemoteBytes {
  uint64_t address;
  // The heap allocation that holds them. Its size is 0 if none does.
  uint64_t allocation_address;
  uint64_t allocation_bytes;
  uint64_t file_offset;

  bool is_in_heap() const { return allocation_bytes != 0; }
};

namespace host_heap {

Result<std::byte*> allocate(size_t size_bytes);
Result<> free(void* memory);
RemoteBytes locate(const std::byte* data, size_t size_bytes);

struct File {
  int fd;
  uint64_t inode;
};
// Creates it, if no allocation has.
Result<File> file();

}  // namespace host_heap
}  // namespace qr
