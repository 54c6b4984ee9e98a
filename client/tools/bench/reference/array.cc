#include "client/tools/bench/reference/array.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cfloat>
#include <cmath>

namespace qr::bench {

size_t value_bytes(qr_dtype dtype) { return std::array<size_t, 8>{2, 2, 4, 8, 1, 1, 4, 8}[dtype]; }

bool is_float(qr_dtype dtype) { return dtype <= QR_F64; }

double largest_value(qr_dtype dtype) {
  return std::array<double, 4>{from_f16(0x7bff), from_bf16(0x7f7f), FLT_MAX, DBL_MAX}[dtype];
}

double rounding_error(qr_dtype dtype, double value) {
  constexpr std::array kRelative{0x1p-11, 0x1p-8, 0x1p-24, 0x1p-53};
  constexpr std::array kSubnormal{0x1p-25, 0x1p-134, 0x1p-150, 0x1p-1074};
  return std::max(std::abs(value) * kRelative[dtype], kSubnormal[dtype]);
}

uint16_t to_f16(float value) {
  if (std::isnan(value)) return 0x7fff;
  const uint16_t sign = std::signbit(value) ? 0x8000 : 0;
  const float size = std::abs(value);
  if (size >= 65520) return sign | 0x7c00;
  if (size < 0x1p-14F) return sign | static_cast<uint16_t>(std::lrint(size * 0x1p24F));
  const auto bits = std::bit_cast<uint32_t>(size);
  return sign | static_cast<uint16_t>(((bits + 0xfff + (bits >> 13 & 1)) >> 13) - (112 << 10));
}

uint16_t to_bf16(float value) {
  if (std::isnan(value)) return 0x7fff;
  const auto bits = std::bit_cast<uint32_t>(value);
  return static_cast<uint16_t>((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

float from_f16(uint16_t bits) {
  const int exponent = bits >> 10 & 31;
  const int fraction = bits & 1023;
  float size = fraction == 0 ? INFINITY : NAN;
  if (exponent == 0) {
    size = static_cast<float>(fraction) * 0x1p-24F;
  } else if (exponent < 31) {
    size = static_cast<float>(1024 + fraction) * static_cast<float>(1 << exponent) * 0x1p-25F;
  }
  return bits >= 0x8000 ? -size : size;
}

float from_bf16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

double Array::get(size_t index) const {
  switch (dtype_) {
    case QR_F16:
      return from_f16(raw<uint16_t>(index));
    case QR_BF16:
      return from_bf16(raw<uint16_t>(index));
    case QR_F32:
      return raw<float>(index);
    case QR_F64:
      return raw<double>(index);
    case QR_I8:
      return raw<int8_t>(index);
    case QR_U8:
      return raw<uint8_t>(index);
    case QR_I32:
      return raw<int32_t>(index);
    default:
      return static_cast<double>(raw<int64_t>(index));
  }
}

void Array::set(size_t index, double value) {
  const auto narrow = static_cast<float>(value);
  switch (dtype_) {
    case QR_F16:
      return set_raw(index, to_f16(narrow));
    case QR_BF16:
      return set_raw(index, to_bf16(narrow));
    case QR_F32:
      return set_raw(index, std::isnan(value) ? 0x7fff'ffffU : std::bit_cast<uint32_t>(narrow));
    case QR_F64:
      return set_raw(index, std::isnan(value) ? INT64_MAX : std::bit_cast<int64_t>(value));
    case QR_I32:
      return set_raw(index, static_cast<int32_t>(std::llround(value)));
    case QR_I64:
      return set_raw<int64_t>(index, std::llround(value));
    default:
      return set_raw(index, static_cast<uint8_t>(std::llround(value)));
  }
}

Array Array::slice(size_t first, size_t count) const {
  Array part(dtype_, count);
  std::copy_n(data() + first * value_bytes_, part.size_bytes(), part.data());
  return part;
}

bool Array::same_bits_at(size_t index, const Array& other) const {
  const size_t at = index * value_bytes_;
  return std::memcmp(data() + at, other.data() + at, value_bytes_) == 0;
}

bool Array::operator==(const Array& other) const {
  return dtype_ == other.dtype_ && size_bytes() == other.size_bytes() &&
         (bytes_.empty() || std::memcmp(data(), other.data(), size_bytes()) == 0);
}

}  // namespace qr::bench
