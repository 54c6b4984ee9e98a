#include "tests/simulator/device/kernel_calls.h"

#include <fmt/format.h>

#include <cstring>

#include "tests/simulator/device/block.h"

namespace qr::sim {
namespace {

Block& block() { return *Block::thread().block; }

Traffic& traffic_to(int home) { return block().gpu().traffic[home]; }

void check_alignment(const void* address, size_t size_bytes) {
  if ((reinterpret_cast<uintptr_t>(address) & (size_bytes - 1)) != 0)
    block().fail(fmt::format("touches {} bytes at {}, which is misaligned", size_bytes, address));
}

// Null for data in private memory, which no other GPU can see and so needs no cache.
Line* line_for(const std::byte* address, size_t size_bytes, bool is_flag) {
  check_alignment(address, size_bytes);
  if (Line* const line = block().cache().find(address)) return line;
  const Region& region = block().region_of(address, size_bytes);
  return region.is_private && !is_flag ? nullptr : &block().cache().add(address, region.home);
}

int home_of(const void* flag) { return block().region_of(flag, 1).home; }

// A release on NVIDIA covers all that a barrier has ordered before it. On AMD it covers one wave.
bool releases_by_warp() { return machine().vendor == BackendKind::kHip; }

}  // namespace

const std::byte* load(const void* address, size_t size_bytes) {
  const auto* const from = static_cast<const std::byte*>(address);
  Line* const line = line_for(from, size_bytes, false);
  if (line == nullptr) return from;
  traffic_to(line->home).read_bytes += size_bytes;
  ++traffic_to(line->home).reads;
  return block().cache().load(*line, from);
}

std::byte* store(void* address, size_t size_bytes) {
  auto* const to = static_cast<std::byte*>(address);
  Line* const line = line_for(to, size_bytes, false);
  if (line == nullptr) return to;
  traffic_to(line->home).written_bytes += size_bytes;
  return block().cache().store(*line, to, size_bytes, Block::thread().warp, false);
}

// PTX leaves a discarded line's value undefined, and AMD has no such instruction.
void discard(std::byte* line) {
  if (machine().vendor == BackendKind::kHip) return;
  constexpr size_t kHalfBytes = Line::kBytes / 2;
  Line* const cached = line_for(line, Line::kBytes, false);
  for (std::byte* const half : {line, line + kHalfBytes}) {
    std::memset(cached != nullptr
                    ? block().cache().store(*cached, half, kHalfBytes, Block::thread().warp, false)
                    : half,
                0xdd, kHalfBytes);
  }
}

void poll(const void* address, size_t size_bytes, void* to) {
  check_alignment(address, size_bytes);
  ++traffic_to(home_of(address)).flag_reads;
  Thread::Watch watch{static_cast<const std::byte*>(address), size_bytes, {}};
  block().cache().poll(watch.address, size_bytes, reinterpret_cast<std::byte*>(watch.seen.data()));
  std::memcpy(to, watch.seen.data(), size_bytes);
  block().note_poll(watch);
}

std::byte* store_flag(void* address, size_t size_bytes) {
  auto* const to = static_cast<std::byte*>(address);
  Line& line = *line_for(to, size_bytes, true);
  if (size_bytes > sizeof(uint64_t)) {
    traffic_to(line.home).written_bytes += size_bytes;
  } else {
    ++traffic_to(line.home).flag_writes;
  }
  return block().cache().store(line, to, size_bytes, Block::thread().warp, true);
}

void acquire(FenceScope scope, const void* flag) {
  if (flag != nullptr) ++traffic_to(home_of(flag)).acquires;
  block().cache().acquire(scope);
}

void release(FenceScope scope, const void* flag) {
  if (flag != nullptr) ++traffic_to(home_of(flag)).releases;
  if (releases_by_warp()) return block().cache().release_warp(Block::thread().warp, scope);
  block().cache().release(scope);
}

void await_own_stores() {
  if (releases_by_warp()) block().cache().release_warp(Block::thread().warp, FenceScope::kSystem);
}

uint64_t clock_nanoseconds() {
  block().note_clock_read();
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void* shared_variable(const void* key, size_t size_bytes) {
  return block().shared_variable(key, size_bytes);
}

void* launch_shared_memory() { return block().launch_shared_memory(); }

// A copy arrives at once in some blocks, and as late as it may in the others.
void start_copy(void* to, const void* from, size_t size_bytes) {
  Thread& self = Block::thread();
  if (block().delays_copies())
    to = self.copies.emplace_back(Thread::Copy{to, size_bytes, self.copy_groups, {}}).bytes.data();
  from != nullptr ? std::memcpy(to, load(from, size_bytes), size_bytes)
                  : std::memset(to, 0, size_bytes);
}

void commit_copies() { ++Block::thread().copy_groups; }

void await_copies(uint32_t pending_groups) {
  Thread& self = Block::thread();
  std::erase_if(self.copies, [&](const Thread::Copy& copy) {
    if (self.copy_groups - copy.group <= pending_groups) return false;
    std::memcpy(copy.to, copy.bytes.data(), copy.size_bytes);
    return true;
  });
}

const Gathered& meet(Team team, uint32_t value) { return block().meet(team, value); }

}  // namespace qr::sim
