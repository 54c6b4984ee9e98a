// The column scales of a lane's run. Each use reads them again from the rank's table, which stays
// in the cache, since there are no registers to keep them in.
#pragma once

#include "intrinsics.cuh"
#include "kernels/codec/column_scales.h"
#include "kernels/gpu/protocol/call_view.h"

namespace qr::gpu {

// The table's entries for adjacent columns, as one access.
template <int kColumns>
struct alignas(2 * kColumns) TableEntries {
  uint16_t column[kColumns];
};

QR_DEVICE uint16_t* scale_table(const CallView& call) {
  return call.scales + blockIdx.y * kScaleTableColumns;
}

template <int kValueBytes>
struct RunScales {
  const uint16_t* first = nullptr;  // the entry of the run's first value

  QR_DEVICE bool exist() const { return first != nullptr; }

  // Replaces each value by `body(value, scale)`. Without a table, the scale is 1.
  template <class Body>
  QR_DEVICE void apply(float (&values)[kRunValues], Body body) const {
    constexpr int kColumns = kAtomBytes / kValueBytes;
    QR_UNROLL
    for (int atom = 0; atom < kRunValues / kColumns; ++atom) {
      TableEntries<kColumns> scales;
      QR_UNROLL
      for (uint16_t& scale : scales.column) scale = ColumnScale::kNeutral;
      if (exist())
        scales = *reinterpret_cast<const TableEntries<kColumns>*>(
            first + atom * (kLineBytes / kValueBytes));
      QR_UNROLL
      for (int i = 0; i < kColumns; ++i) {
        float& value = values[atom * kColumns + i];
        value = body(value, ColumnScale::value(scales.column[i]));
      }
    }
  }
};

}  // namespace qr::gpu
