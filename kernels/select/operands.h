// What the load and store steps of a call do, on every back end. It is each rank's own business.
#pragma once

#include <cstddef>
#include <cstdint>

#include "proto/wire/call.h"

namespace qr {

// Where the shares of an input or an output lie, in bytes from its start.
struct Layout {
  uint64_t share_pitch;  // 0 if there is one share
  uint64_t row_pitch;
  uint32_t row_bytes;  // 0 if a share is in one piece
  uint32_t shares;

  constexpr uint64_t offset_of(uint32_t share, uint64_t position) const {
    if (row_bytes != 0) position = position / row_bytes * row_pitch + position % row_bytes;
    return share * share_pitch + position;
  }
};

// One share of an unequal all-to-all.
struct Extent {
  uint64_t offset;
  uint64_t size_bytes;
};

// A split-K input. Each slab has the input's layout, with f32 in place of the call's type.
struct Slabs {
  uint64_t pitch_bytes;
  uint32_t count;  // 0: the input is plain
};

// The call's output is then the new residual, and the normalized rows go to `out`.
struct Norm {
  const std::byte* residual;  // null: there is no norm
  const std::byte* weight;
  const float* fp8_scale;  // null: 1
  std::byte* out;
  uint32_t row_bytes;
  float epsilon;
  bool is_fp8;
};

struct Ends {
  Layout in;
  Layout out;
  Slabs slabs;
  Norm norm;
};

constexpr Layout dense_layout(uint32_t shares, uint64_t share_bytes) {
  return {shares > 1 ? share_bytes : 0, 0, 0, shares};
}

inline Ends plain_ends(const Call& call, uint32_t world) {
  return {dense_layout(call.in_shares(world), call.size_bytes()),
          dense_layout(call.out_shares(world), call.size_bytes()),
          {},
          {}};
}

}  // namespace qr
