// What a kernel's threads call in the simulator. vendor/intrinsics.cuh is built on this.
#pragma once

#include <cstddef>
#include <cstdint>

// The vendors' name.
struct dim3 {  // NOLINT(readability-identifier-naming)
  dim3(uint32_t first = 1, uint32_t second = 1) : x(first), y(second) {}

  uint32_t x;
  uint32_t y;
};

namespace qr::sim {

struct Position {
  dim3 thread_index;
  dim3 block_index;
  dim3 block_size;
  dim3 grid_size;
  uint32_t lane = 0;
};

// The thread that is running. One host thread runs them all.
extern Position* running;

// ---- Memory. These check the address, and return where the caller copies from or to.

const std::byte* load(const void* address, size_t size_bytes);
std::byte* store(void* address, size_t size_bytes);
void discard(std::byte* line);

enum class FenceScope : uint8_t { kDevice, kSystem };

// Flags: 64-bit words, or pairs of them that carry data. A thread that polls in vain is put aside.
void poll(const void* address, size_t size_bytes, void* to);
std::byte* store_flag(void* address, size_t size_bytes);
// `flag` says which link's fence this counts as. It may be null.
void acquire(FenceScope scope, const void* flag);
void release(FenceScope scope, const void* flag);
// As AMD's s_waitcnt.
void await_own_stores();

uint64_t clock_nanoseconds();

// ---- Shared memory.

void* shared_variable(const void* key, size_t size_bytes);
void* launch_shared_memory();
// `from` may be null, for zeros.
void start_copy(void* to, const void* from, size_t size_bytes);
void commit_copies();
void await_copies(uint32_t pending_groups);

// ---- Barriers and cross-lane operations. Each waits for all threads of its kind of team.

enum class Team : uint8_t {
  k32Lanes,
  kWarp,  // of 32 or 64 lanes
  kRow,   // the threads with one threadIdx.y
};

// What the team's threads brought, by their position modulo 64.
struct Gathered {
  uint64_t nonzero;
  uint32_t values[64];
};

const Gathered& meet(Team team, uint32_t value);

}  // namespace qr::sim
