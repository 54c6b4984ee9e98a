#include "client/adapters/mpi/shares.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace qr::mpi {

bool Shares::read(const Buffer& buffer, int number, bool is_reduced) {
  buffer_ = &buffer;
  number_ = number;
  if (buffer.is_unequal && (!buffer.counts.exist() || !buffer.offsets.exist())) return false;
  uint64_t items = 0;
  for (int share = 0; share < number; ++share) {
    if (count_of(share) < 0 || count_of(share) > kMaxShareBytes) return false;
    items += count_of(share);
  }
  // Some MPIs accept any type and address beside a count of 0.
  if (items == 0) return true;
  if (buffer.data == MPI_IN_PLACE) return false;
  const std::optional<Datatype> type = describe(buffer.type);
  if (!type) return false;
  type_ = *type;
  if (is_reduced) {
    has_gaps_ = !type_.is_plain;
    type_ = {type->extent, type->extent};
  }
  if (__builtin_mul_overflow(items, type_.size, &total_bytes_)) return false;
  if (total_bytes_ == 0 || buffer.data != nullptr || !type_.is_plain) return true;
  // With MPI_BOTTOM, the displacements are addresses.
  constexpr intptr_t kLowestAddress = 4096;
  for (int share = 0; share < number; ++share) {
    if (count_of(share) != 0 && address_of(share) < kLowestAddress) return false;
  }
  return true;
}

bool Shares::is_same_share(int share, const Shares& other, int other_share) const {
  return address_of(share) == other.address_of(other_share) && buffer_->data != nullptr &&
         buffer_->type == other.buffer_->type && count_of(share) != 0 &&
         count_of(share) == other.count_of(other_share);
}

intptr_t Shares::address_of(int share) const {
  const int64_t items = buffer_->is_unequal ? buffer_->offsets[share] : share * buffer_->count;
  return reinterpret_cast<intptr_t>(buffer_->data) + items * type_.extent;
}

// A displacement may be negative, so offsets count from the lowest share.
void Shares::lay_out(bool may_be_on_gpu) {
  intptr_t first = INTPTR_MAX;
  for (int share = 0; share < number_; ++share) {
    sizes_[share] = count_of(share) * type_.size;
    if (sizes_[share] != 0) first = std::min(first, address_of(share));
  }
  for (int share = 0; share < number_; ++share) {
    offsets_[share] = sizes_[share] != 0 ? address_of(share) - first : 0;
    span_bytes_ = std::max(span_bytes_, offsets_[share] + sizes_[share]);
  }
  if (total_bytes_ == 0) return;
  data_ = std::bit_cast<std::byte*>(first);
  is_on_gpu_ = may_be_on_gpu && type_.is_plain && home_of(data_).is_gpu();
}

bool Shares::overlaps(const Shares& other) const {
  return data_ < other.data_ + other.span_bytes_ && other.data_ < data_ + span_bytes_;
}

void Shares::stage() {
  scratch_ = make_scratch(total_bytes_);
  data_ = scratch_.get();
  span_bytes_ = total_bytes_;
  std::exclusive_scan(sizes_.begin(), sizes_.begin() + number_, offsets_.begin(), uint64_t{0});
}

std::byte* Shares::data_of(int share) const { return data_ + offsets_[share]; }

void Shares::pack(int share, const TypedCopier& copy) const {
  void* const own = std::bit_cast<void*>(address_of(share));
  const auto size_bytes = static_cast<MPI_Count>(sizes_[share]);
  if (type_.is_plain) return qreduce::check(qr_memory_copy(data_of(share), own, size_bytes));
  if (size_bytes != 0)
    copy({data_of(share), size_bytes, MPI_PACKED}, {own, count_of(share), buffer_->type});
}

void Shares::unpack(int share, const TypedCopier& copy) const {
  const TypedCopier::Values own{std::bit_cast<void*>(address_of(share)), count_of(share),
                                buffer_->type};
  const auto size_bytes = static_cast<MPI_Count>(sizes_[share]);
  if (has_gaps_) return copy(own, {data_of(share), own.count, own.type});
  if (type_.is_plain) return qreduce::check(qr_memory_copy(own.data, data_of(share), size_bytes));
  if (size_bytes != 0) copy(own, {data_of(share), size_bytes, MPI_PACKED});
}

}  // namespace qr::mpi
