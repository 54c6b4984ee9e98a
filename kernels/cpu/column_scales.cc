#include "kernels/cpu/column_scales.h"

namespace qr::cpu {

uint8_t* ColumnScales::offer_at(uint32_t rank) const {
  return reinterpret_cast<uint8_t*>(space_.staging[rank].get() + space_.layout.offers_offset);
}

void ColumnScales::offer(const Task& task, uint32_t rank) {
  const uint32_t columns = task.row_length;
  const RowSample sample{task.call.count / columns, task.prologue.layout.shares, rank,
                         space_.plan.world};
  row_.resize(size_t{columns} * size_of(task.call.dtype));
  levels_.assign(columns, {});
  table_.resize(columns);
  for (uint32_t i = 0; i < kSampledRows; ++i) {
    const Range range{sample[i].share, sample[i].number * row_.size(), row_.size()};
    widen(task.call.dtype, view(task, range, row_.data()), table_);
    for (uint32_t column = 0; column < columns; ++column) levels_[column].add(table_[column]);
  }
  uint32_t sum = 0;
  uint32_t known = 0;
  for (const ColumnLevel& column : levels_) {
    sum += column.level();
    known += column.level() != 0 ? 1 : 0;
  }
  std::ranges::transform(levels_, offer_at(rank), [&](const ColumnLevel& column) {
    return offer_of(column.level(), sum / std::max(known, 1U));
  });
}

std::span<const float> ColumnScales::adopt(uint32_t row_length) {
  table_.resize(row_length + kBlockValues);
  for (uint32_t column = 0; column < row_length; ++column) {
    ColumnScale scale;
    for (uint32_t rank = 0; rank < space_.plan.world; ++rank) scale.add(offer_at(rank)[column]);
    table_[column] = ColumnScale::value(scale.scale());
  }
  for (size_t at = row_length; at < table_.size(); ++at) table_[at] = table_[at - row_length];
  return std::span(table_).first(row_length);
}

}  // namespace qr::cpu
