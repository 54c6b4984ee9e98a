// Typed values in host memory. This folder is the reference by which the benchmark and the tests
// judge results, so it shares no code with the library or the daemon.
#pragma once

#include <cstddef>
#include <cstring>
#include <vector>

#include "qreduce.h"

namespace qr::bench {

size_t value_bytes(qr_dtype dtype);
bool is_float(qr_dtype dtype);

// For the float types.
double largest_value(qr_dtype dtype);
// The most that rounding to the type changes a value of this size.
double rounding_error(qr_dtype dtype, double value);

// Rounds to nearest even; every NaN becomes the canonical one.
uint16_t to_f16(float value);
uint16_t to_bf16(float value);
float from_f16(uint16_t bits);
float from_bf16(uint16_t bits);

class Array {
 public:
  Array() = default;
  Array(qr_dtype dtype, size_t count)
      : dtype_(dtype), value_bytes_(value_bytes(dtype)), bytes_(count * value_bytes_) {}

  qr_dtype dtype() const { return dtype_; }
  size_t count() const { return bytes_.size() / value_bytes_; }
  size_t size_bytes() const { return bytes_.size(); }
  std::byte* data() { return bytes_.data(); }
  const std::byte* data() const { return bytes_.data(); }

  double get(size_t index) const;
  void set(size_t index, double value);

  template <class T>
  T raw(size_t index) const {
    T value;
    std::memcpy(&value, &bytes_[index * sizeof value], sizeof value);
    return value;
  }
  template <class T>
  void set_raw(size_t index, T value) {
    std::memcpy(&bytes_[index * sizeof value], &value, sizeof value);
  }

  Array slice(size_t first, size_t count) const;
  bool same_bits_at(size_t index, const Array& other) const;
  bool operator==(const Array& other) const;

 private:
  qr_dtype dtype_ = QR_U8;
  size_t value_bytes_ = 1;
  std::vector<std::byte> bytes_;
};

}  // namespace qr::bench
