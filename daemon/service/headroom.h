// Keeps the daemon safely below the system's limits on its memory and descriptors.
//
// gRPC aborts if it gets no memory, and even a refusal needs a descriptor. So requests are refused
// while some of each is left.
#pragma once

#include <cstdint>
#include <mutex>
#include <string>

#include "proto/base/limits.h"
#include "proto/base/result.h"

namespace qr::daemon {

// How much must remain free under `ulimit -v` and `ulimit -d`.
enum class Reserve : uint64_t {
  kAfterCall = 8 * kMiB,    // for memory that is freed when the request ends
  kAfterGrant = 16 * kMiB,  // for memory that a client keeps
};

// Call it before any thread starts.
Result<> prepare_headroom();

// Shared mappings count only against the address space.
bool has_memory(Reserve reserve, uint64_t private_bytes = 0, uint64_t shared_bytes = 0);
bool has_memory_for_thread(uint64_t stack_bytes);
// Whether `count` more descriptors can be opened, with some to spare.
bool has_descriptors(int count);

// Like has_memory() and has_descriptors(), but with an error from exhausted().
Result<> require_memory(Reserve reserve, uint64_t private_bytes = 0, uint64_t shared_bytes = 0);
Result<> require_descriptors(int count);
// Allows for the copies that gRPC makes of a response.
inline Result<> require_memory_to_send(uint64_t answer_bytes) {
  return require_memory(Reserve::kAfterCall, 4 * answer_bytes);
}

// Hold this lock from require_memory() until the memory is mapped, so that two requests do not
// count on the same free space. It locks nothing unless the address space is limited.
std::unique_lock<std::mutex> turn_to_map();

// Logs that the daemon is at a limit, and returns the error to send to the refused client.
Error exhausted(const std::string& cause);
Error exhausted(const std::exception& failure);

}  // namespace qr::daemon
