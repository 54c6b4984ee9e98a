// The runtime's allocations and copies.
#include <cstring>

#include "proto/base/limits.h"
#include "tests/simulator/device/context.h"
#include "tests/simulator/device/memory.h"

namespace sim = qr::sim;

namespace {

enum class Reach : uint8_t { kMapped, kPageable, kOutOfBounds };

Reach reach_of(const void* memory, size_t size_bytes) {
  const auto region = sim::AddressSpace::of_process().look_up(memory);
  if (!region) return Reach::kPageable;
  if (region->holds(memory, size_bytes)) return Reach::kMapped;
  return region->home == sim::kHost ? Reach::kPageable : Reach::kOutOfBounds;
}

simError_t submit_work(simStream_t stream, const std::function<void()>& work) {
  return sim::submit(stream, [work](sim::Stream& on) {
    on.push({[work] {
      work();
      return sim::Progress::kDone;
    }});
  });
}

}  // namespace

simError_t simMalloc(void** memory, size_t size_bytes) {
  const int gpu = sim::current_gpu();
  // Cards round up much further, which hides overruns.
  size_bytes = qr::round_up<size_t>(std::max<size_t>(size_bytes, 1), 16);
  qr::Result<qr::Fd> fd = sim::create_memory(gpu, size_bytes);
  const auto mapped =
      fd ? sim::map_memory(*fd, {nullptr, size_bytes, gpu, 1U << gpu, true, fd->get()})
         : fd.error();
  if (mapped) (void)fd->release();
  *memory = mapped ? *mapped : nullptr;
  return sim::outcome(mapped ? simSuccess : simErrorMemoryAllocation);
}

simError_t simFree(void* memory) {
  const auto region = sim::AddressSpace::of_process().look_up(memory);
  if (!region || region->fd < 0) return sim::outcome(simErrorInvalidValue);
  sim::Stream::synchronize_all(region->home);
  return sim::outcome(sim::unmap_memory(memory) ? simSuccess : simErrorInvalidValue);
}

simError_t simMemGetInfo(size_t* free, size_t* total) {
  *total = sim::machine().memory_bytes;
  *free = *total - sim::used_bytes(sim::current_gpu());
  return sim::outcome();
}

simError_t simHostRegister(void* memory, size_t size_bytes, unsigned) {
  if (sim::AddressSpace::of_process().look_up(memory)) return sim::outcome(simErrorInvalidValue);
  sim::AddressSpace::of_process().add(
      {static_cast<std::byte*>(memory), size_bytes, sim::kHost, ~0U, false});
  return sim::outcome();
}

simError_t simHostUnregister(void* memory) {
  sim::Stream::synchronize_all(sim::current_gpu());
  const bool was_known = sim::AddressSpace::of_process().remove(memory).has_value();
  return sim::outcome(was_known ? simSuccess : simErrorInvalidValue);
}

simError_t simHostGetDevicePointer(void** on_device, void* memory, unsigned) {
  *on_device = memory;
  return sim::outcome(reach_of(memory, 1) == Reach::kMapped ? simSuccess : simErrorInvalidValue);
}

simError_t simMemcpyAsync(void* to, const void* from, size_t size_bytes, unsigned,
                          simStream_t stream) {
  if (size_bytes == 0) return sim::outcome();
  const Reach reach = std::max(reach_of(to, size_bytes), reach_of(from, size_bytes));
  if (reach == Reach::kOutOfBounds) return sim::outcome(simErrorInvalidValue);
  const simError_t queued = submit_work(stream, [=] { std::memmove(to, from, size_bytes); });
  // The caller may use pageable memory again as soon as this returns.
  return queued == simSuccess && reach == Reach::kPageable ? simStreamSynchronize(stream) : queued;
}

simError_t simMemsetAsync(void* memory, int value, size_t size_bytes, simStream_t stream) {
  if (reach_of(memory, size_bytes) != Reach::kMapped) return sim::outcome(simErrorInvalidValue);
  return submit_work(stream,
                     [=] { sim::fill_memory(static_cast<std::byte*>(memory), value, size_bytes); });
}
