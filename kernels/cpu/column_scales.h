// Column scales on the CPU: see kernels/codec/column_scales.h. A rank's offer lies in its staging.
#pragma once

#include <vector>

#include "kernels/cpu/pipeline.h"

namespace qr::cpu {

class ColumnScales {
 public:
  explicit ColumnScales(const Workspace& space) : space_(space) {}

  void offer(const Task& task, uint32_t rank);
  // Once all ranks have made their offers. The result is as LossyFormat takes it.
  std::span<const float> adopt(uint32_t row_length);

 private:
  uint8_t* offer_at(uint32_t rank) const;

  const Workspace& space_;
  // They grow to the longest row so far.
  std::vector<std::byte> row_;
  std::vector<ColumnLevel> levels_;
  std::vector<float> table_;
};

}  // namespace qr::cpu
