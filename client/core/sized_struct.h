// The C interface's structs, which a caller may have compiled against another release.
#pragma once

#include <algorithm>
#include <cstring>

#include "proto/base/error.h"

namespace qr::client {

// Far above any real struct, so that a garbage size is refused before it is read.
inline constexpr uint32_t kMaxStructBytes = 1024;

// A size of zero means the struct of the first release, `first_bytes` long.
template <class T>
Result<size_t> size_of_struct(const T* given, size_t first_bytes, const char* type) {
  const size_t size = given->struct_size != 0 ? given->struct_size : first_bytes;
  if (size >= sizeof given->struct_size && size <= kMaxStructBytes) return size;
  return error(Status::kInvalidArgument, "{0}.struct_size is {1}; set it to sizeof({0})", type,
               size);
}

template <class T>
Result<T> read_struct(const T* given, size_t first_bytes, const char* type) {
  const size_t size = QR_TRY(size_of_struct(given, first_bytes, type));
  T known{};
  std::memcpy(&known, given, std::min(size, sizeof known));
  const auto* bytes = reinterpret_cast<const unsigned char*>(given);
  for (size_t at = sizeof known; at < size; ++at) {
    if (bytes[at] == 0) continue;
    return error(Status::kInvalidArgument,
                 "{} has a non-zero field at byte {}, which qreduce {} does not know; upgrade the "
                 "library or leave the field zero",
                 type, at, QR_RELEASE);
  }
  return known;
}

// Fields that this release does not know become zero.
template <class T>
Result<> write_struct(T known, T* wanted, size_t first_bytes, const char* type) {
  const size_t size = QR_TRY(size_of_struct(wanted, first_bytes, type));
  known.struct_size = static_cast<uint32_t>(size);
  std::memset(wanted, 0, size);
  std::memcpy(wanted, &known, std::min(size, sizeof known));
  return Ok{};
}

}  // namespace qr::client
