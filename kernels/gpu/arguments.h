// What the host passes to the kernels: plain views of memory that host objects own.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/codec.h"
#include "kernels/gpu/atom.h"
#include "kernels/numbers.h"
#include "proto/page.h"
#include "proto/plan.h"
#include "proto/staging.h"

namespace qr::gpu {

// One for each thread block. They live on the device and only rise, so a graph can replay a call.
struct alignas(32) Counters {
  uint64_t calls;
  uint64_t steps;
  uint64_t word_rounds;
  uint64_t last_look;  // when a stalled thread last read the alarms, in clock ticks
};

// In the rank's private GPU memory. The Counters follow it.
struct alignas(128) LocalState {
  uint32_t failed;
  uint64_t call;  // the number of the call that is running
};

struct KernelArgs {
  uint64_t size_bytes;
  uint64_t ranks;  // 4 bits for each blockIdx.y: the daemon serves a GPU's ranks in one launch
  // Null under the daemon executor, whose kernels never wait: it launches each step by itself.
  LocalState* state;
  uint32_t only_step;
  bool staging_is_far;  // even a rank's own lies across PCIe
  Rule rule;
  Route route;
  StagingLayout layout;
  uint64_t greeting[kGreetingWords];
  std::byte* staging[kMaxGpuRanks];
  // For the direct form of the inline executor, the start of each rank's buffer.
  std::byte* in[kMaxGpuRanks];
  std::byte* out[kMaxGpuRanks];
  // For lossy codecs.
  Format format;
  float sum_unit;
  Dtype dtype;
  // For failures.
  GroupPage* page;
  uint64_t timeout_ticks;
  uint32_t ticks_per_us;
  uint32_t multiprocessors;  // for the host: a larger grid is packed
  uint64_t nan_pattern;
};

// Copies, or fills with `pattern` if there is no source or the daemon did not finish `ticket`.
struct MoveArgs {
  std::byte* to;
  const std::byte* from;
  uint64_t size_bytes;
  uint64_t pattern;  // 0: write nothing in place of a fill
  const uint64_t* done;
  uint64_t ticket;
  uint64_t* copy_of_done = nullptr;  // if set, the kernel only stores `done` there
};

inline constexpr uint32_t kMoveBlockBytes = 16 * kKiB;

// Host addresses of the kernels, to launch them by. Null if there is none for these arguments.
const void* exact_kernel(Dtype dtype, Rule rule, Algorithm algorithm, Form form);
const void* lossy_kernel(Dtype dtype, Algorithm algorithm);
const void* move_kernel();

}  // namespace qr::gpu
