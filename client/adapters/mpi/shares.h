// One buffer of a Movement: the shares that MPI's caller described, and the bytes that qreduce
// gets.
#pragma once

#include <array>
#include <cstring>

#include "client/adapters/mpi/memory.h"

namespace qr::mpi {

// An array of counts or displacements, which are wider in the large-count forms.
class Numbers {
 public:
  Numbers() = default;
  Numbers(const int* numbers) : narrow_(numbers) {}
  template <class Wide>
    requires(sizeof(Wide) == sizeof(int64_t))
  Numbers(const Wide* numbers) : wide_(numbers) {}

  bool exist() const { return narrow_ != nullptr || wide_ != nullptr; }
  int64_t operator[](int index) const {
    if (narrow_ != nullptr) return narrow_[index];
    int64_t number = 0;
    std::memcpy(&number, static_cast<const std::byte*>(wide_) + index * sizeof number,
                sizeof number);
    return number;
  }

 private:
  const int* narrow_ = nullptr;
  const void* wide_ = nullptr;
};

// MPI's arguments for a buffer. A `v` form has the arrays in place of the count.
struct Buffer {
  static Buffer equal(const void* data, MPI_Count count, MPI_Datatype type) {
    return {const_cast<void*>(data), type, count, false, {}, {}};
  }
  static Buffer unequal(const void* data, Numbers counts, Numbers offsets, MPI_Datatype type) {
    return {const_cast<void*>(data), type, 0, true, counts, offsets};
  }

  void* data;
  MPI_Datatype type;
  MPI_Count count;
  bool is_unequal;
  Numbers counts;
  Numbers offsets;
};

class Shares {
 public:
  Shares() {}  // NOLINT(modernize-use-equals-default): that would let callers clear the arrays

  // Until this is called, there are none. A reduction's items move whole, with any gaps.
  // False if MPI would refuse the arguments.
  bool read(const Buffer& buffer, int number, bool is_reduced);

  int number() const { return number_; }
  uint64_t total_bytes() const { return total_bytes_; }
  bool is_plain() const { return type_.is_plain; }
  bool is_committed(const TypedCopier& copy) const {
    return !type_.is_derived || copy.accepts(buffer_->type);
  }
  // Whether both name the same values by the same type, and there are some.
  bool is_same_share(int share, const Shares& other, int other_share) const;

  // The rest is for up to kMaxNodeRanks shares, and starts with this.
  void lay_out(bool may_be_on_gpu);
  bool is_on_gpu() const { return is_on_gpu_; }
  bool overlaps(const Shares& other) const;
  void leave_out(int share) { sizes_[share] = 0; }

  // Moves the shares to scratch memory on the host, where they are plain. It copies nothing.
  void stage();
  // Between the caller's memory and that scratch memory.
  void pack(int share, const TypedCopier& copy) const;
  void unpack(int share, const TypedCopier& copy) const;

  // In bytes, for a qr_call.
  std::byte* data() const { return data_; }
  const uint64_t* sizes() const { return sizes_.data(); }
  const uint64_t* offsets() const { return offsets_.data(); }
  std::byte* data_of(int share) const;

 private:
  MPI_Count count_of(int share) const {
    return buffer_->is_unequal ? buffer_->counts[share] : buffer_->count;
  }
  // As a number, since a type that has addresses in it goes with MPI_BOTTOM.
  intptr_t address_of(int share) const;

  const Buffer* buffer_ = nullptr;
  int number_ = 0;
  Datatype type_;
  bool has_gaps_ = false;
  uint64_t total_bytes_ = 0;

  std::byte* data_ = nullptr;
  uint64_t span_bytes_ = 0;
  bool is_on_gpu_ = false;
  Scratch scratch_;
  // Only the first `number_` are set.
  std::array<uint64_t, kMaxNodeRanks> sizes_;
  std::array<uint64_t, kMaxNodeRanks> offsets_;
};

}  // namespace qr::mpi
