// What a collective's kernel knows of its call.
#pragma once

#include "kernels/codec/numbers.h"
#include "kernels/gpu/channel/group_view.h"
#include "kernels/select/operands.h"
#include "kernels/select/route.h"

namespace qr::gpu {

struct Buffers {
  std::byte* in;
  std::byte* out;
};

// Of an all-gather whose shares the copy engines have fetched before the kernel. The host cannot
// know where its peers' inputs lie, so it guesses, and the kernel copies those that lie elsewhere.
struct Prefetched {
  bool exists;
  uint64_t first_offset;
  uint64_t pitch;

  constexpr uint64_t offset_of(uint32_t rank) const { return first_offset + rank * pitch; }
};

// As in GroupView, what every kernel reads comes first.
struct CallView {
  uint64_t size_bytes;  // of one share, if input or output has one for each rank
  uint32_t only_step;   // under the daemon executor: the step that this launch runs
  Collective collective;
  Dtype dtype;
  uint8_t root;
  bool is_unequal;
  Rule rule;
  Route route;
  uint64_t handshake[kHandshakeWords];
  // By rank. For an inline zero-copy call, the start of each rank's group buffers.
  Buffers buffers[kMaxGpuRanks];
  Prologue prologue;
  Epilogue epilogue;

  uint64_t nan_pattern;  // for a failed call's output
  float sum_unit;        // for lossy codecs
  Prefetched prefetched;
  // For an all-to-all, equal or not.
  Extent in_extents[kMaxGpuRanks];
  Extent out_extents[kMaxGpuRanks];

  // For refined codecs.
  uint32_t row_length;  // 0 without column scales
  uint16_t* scales;     // in private memory: kScaleTableColumns bf16 values for each blockIdx.y
  std::byte* carries[kMaxGpuRanks];
};

struct KernelArgs {
  GroupView group;
  CallView call;
};

}  // namespace qr::gpu
