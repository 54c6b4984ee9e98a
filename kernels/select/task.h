// One rank's part in a call: what it asks for, and where its data lies.
#pragma once

#include <algorithm>
#include <array>
#include <span>

#include "kernels/codec/column_scales.h"
#include "kernels/select/geometry.h"
#include "kernels/select/operands.h"
#include "proto/base/host_memory.h"
#include "proto/wire/call.h"

namespace qr {

// A call's input or output.
struct Place {
  std::byte* data = nullptr;  // null if this rank has none, as beside the root of a reduce
  // In a group buffer: every rank's part of it, as mapped here, and the offset in this rank's.
  std::span<const Mapping> parts{};
  uint64_t offset = 0;
  std::span<const Extent> extents{};  // by rank, if the shares are unequal
  uint64_t least_part_bytes = 0;      // that every one of `parts` has mapped

  // How many of `size_bytes` from `position` on this share has.
  uint64_t bytes_in(uint32_t share, uint64_t position, uint64_t size_bytes) const {
    if (extents.empty()) return data != nullptr ? size_bytes : 0;
    const uint64_t end = extents[share].size_bytes;
    return std::min(size_bytes, end - std::min(end, position));
  }
};

// The caller's own operation: see qr_combiner.
struct Combiner {
  void (*combine)(const void* in, void* in_out, size_t items, void* context);
  void* context;
  uint32_t item_bytes;
};

struct Task {
  Call call;
  Place in;
  Place out;
  Prologue prologue;
  Epilogue epilogue;
  const Combiner* combiner = nullptr;
  std::byte* carry = nullptr;  // if the call has feedback: as many values as the input, contiguous
  // Not 0 if this rank asks for column scales. They apply only if all ranks ask for the same.
  uint32_t row_length = 0;

  // The encoder then also tries harder, since the caller cares for accuracy.
  bool is_refined() const { return carry != nullptr || row_length != 0; }
};

// The `row_length` of a task, given the length of the caller's rows. The ranks' offers must be a
// small part of the message, and each rank must have rows to sample.
inline uint32_t scaled_row_length(const Call& call, uint64_t row_length, uint32_t world) {
  const bool is_transposed = call.columns != 0 && call.norm == NormOutput::kNone;
  const bool suits =
      is_lossy(call.codec) && !is_transposed && row_length != 0 && row_length % 8 == 0 &&
      row_length <= kMaxScaledColumns &&
      call.count / row_length >= kSampledRows * (is_sharded(call.collective) ? 1 : world);
  return suits ? static_cast<uint32_t>(row_length) : 0;
}

// One rank's part in an eager call. The arrays are by peer, and only the named peers' entries are
// set. The rank's own entries are its own share, and in a reduce its input and output.
struct EagerTask {
  struct Bytes {
    std::byte* data;
    uint64_t size_bytes;
  };

  Call call;
  RankSet to = 0;
  RankSet from = 0;
  bool is_same_for_all = false;  // every peer is sent the rank's own entry
  bool allows_short = false;     // a share may be smaller than its place
  const Combiner* combiner = nullptr;
  uint64_t in_bytes = 0;
  uint64_t out_bytes = 0;
  std::array<Bytes, kMaxRanks> sends;
  std::array<Bytes, kMaxRanks> receives;
};

// With contiguous shares, nothing fused, and no addresses yet.
inline Task plain_task(const Call& call, uint32_t world) {
  return {call,
          {},
          {},
          {dense_layout(call.in_shares(world), call.size_bytes()), {}},
          {dense_layout(call.out_shares(world), call.size_bytes()), {}}};
}

// Copies a task's carry in and out of the bounce buffer: as bytes, which a failure does not poison.
inline Task carry_task(const Task& task) {
  const Layout layout = dense_layout(task.prologue.layout.shares, task.call.size_bytes());
  return {{.dtype = Dtype::kU8, .count = task.call.size_bytes()},
          {task.carry},
          {task.carry},
          {layout, {}},
          {layout, {}}};
}

// The largest power of two, up to kAtomBytes, that divides all of these addresses and sizes.
template <class... Values>
uint32_t alignment_of(Values... values) {
  const uint64_t bits = (kAtomBytes | ... | bits_as<uint64_t>(values));
  return bits & -bits;
}

// Whether the slabs can be read in whole, aligned atoms, as the specialized kernels do.
inline bool has_aligned_slabs(const Task& task) {
  return task.prologue.layout.row_bytes == 0 &&
         alignment_of(task.in.data, task.prologue.slabs.pitch_bytes, task.call.size_bytes()) ==
             kAtomBytes;
}

}  // namespace qr
