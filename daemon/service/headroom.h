// Keeps the daemon short of the limits that the system sets on its memory and descriptors.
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

// What must remain of `ulimit -v` and `ulimit -d`.
enum class Reserve : uint64_t {
  kAfterCall = 8 * kMiB,    // for memory that a call gives back when it ends
  kAfterGrant = 16 * kMiB,  // for memory that a client keeps
};

// Call it before any thread starts.
Result<> prepare_headroom();

// Shared mappings count only against the address space.
bool has_memory(Reserve reserve, uint64_t private_bytes = 0, uint64_t shared_bytes = 0);
bool has_memory_for_thread(uint64_t stack_bytes);
// Whether this many can be opened, with some to spare.
bool has_descriptors(int count);

// The same, with an error from exhausted().
Result<> require_memory(Reserve reserve, uint64_t private_bytes = 0, uint64_t shared_bytes = 0);
Result<> require_descriptors(int count);
// For the copies that gRPC makes of an answer.
inline Result<> require_memory_to_send(uint64_t answer_bytes) {
  return require_memory(Reserve::kAfterCall, 4 * answer_bytes);
}

// Hold it from require_memory() until the memory is mapped, so that two requests do not count on
// the same room. It locks nothing unless the address space is limited.
std::unique_lock<std::mutex> turn_to_map();

// Logs that the daemon is at a limit, and words that for the client who is refused.
Error exhausted(const std::string& cause);
Error exhausted(const std::exception& failure);

}  // namespace qr::daemon
