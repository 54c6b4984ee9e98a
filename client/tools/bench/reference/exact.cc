#include "client/tools/bench/reference/exact.h"

#include <algorithm>
#include <cmath>

namespace qr::bench {
namespace {

template <class Float>
Float combine_floats(qr_op op, Float a, Float b) {
  if (op == QR_SUM || op == QR_AVG) return a + b;
  if (op == QR_PROD) return a * b;
  if (std::isnan(a) || std::isnan(b)) return NAN;
  const bool a_is_less = a < b || (a == b && std::signbit(a));
  return a_is_less == (op == QR_MIN) ? a : b;
}

template <class Float>
void reduce_floats(std::span<const Array> inputs, qr_op op, bool saturate, Array& out) {
  const double largest = largest_value(out.dtype());
  const bool clamps = saturate && op != QR_MIN && op != QR_MAX;
  for (size_t i = 0; i < out.count(); ++i) {
    auto value = static_cast<Float>(inputs[0].get(i));
    for (const Array& input : inputs.subspan(1)) {
      value = combine_floats(op, value, static_cast<Float>(input.get(i)));
    }
    if (op == QR_AVG) value /= static_cast<Float>(inputs.size());
    out.set(i, clamps ? std::clamp<double>(value, -largest, largest) : value);
  }
}

template <class Integer>
void reduce_integers(std::span<const Array> inputs, qr_op op, Array& out) {
  for (size_t i = 0; i < out.count(); ++i) {
    auto value = inputs[0].raw<Integer>(i);
    for (const Array& input : inputs.subspan(1)) {
      const auto next = input.raw<Integer>(i);
      // These two built-ins store the wrapped result.
      if (op == QR_SUM || op == QR_AVG) __builtin_add_overflow(value, next, &value);
      if (op == QR_PROD) __builtin_mul_overflow(value, next, &value);
      if (op == QR_MIN) value = std::min(value, next);
      if (op == QR_MAX) value = std::max(value, next);
    }
    if (op == QR_AVG) value = static_cast<Integer>(value / std::ssize(inputs));
    out.set_raw(i, value);
  }
}

}  // namespace

Array exact_all_reduce(std::span<const Array> inputs, qr_op op, bool saturate) {
  Array out(inputs[0].dtype(), inputs[0].count());
  switch (out.dtype()) {
    case QR_I8:
      reduce_integers<int8_t>(inputs, op, out);
      break;
    case QR_U8:
      reduce_integers<uint8_t>(inputs, op, out);
      break;
    case QR_I32:
      reduce_integers<int32_t>(inputs, op, out);
      break;
    case QR_I64:
      reduce_integers<int64_t>(inputs, op, out);
      break;
    case QR_F64:
      reduce_floats<double>(inputs, op, saturate, out);
      break;
    default:
      reduce_floats<float>(inputs, op, saturate, out);
  }
  return out;
}

}  // namespace qr::bench
