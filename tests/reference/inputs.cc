#include "tests/reference/inputs.h"

#include <array>
#include <cmath>
#include <random>

namespace qr::test {
namespace {

Array any_bits(qr_dtype dtype, size_t count, std::mt19937_64& random) {
  Array values(dtype, count);
  for (size_t i = 0; i < values.size_bytes(); ++i) values.data()[i] = std::byte(random() & 0xff);
  if (!is_float(dtype)) return values;

  // Random bits seldom meet in the cases that have rules of their own.
  const double largest = largest_value(dtype);
  const double least = 2 * rounding_error(dtype, 0);
  const std::array<double, 10> special{0.0,     -0.0,     INFINITY, -INFINITY, NAN,
                                       largest, -largest, least,    -least,    1};
  for (size_t i = 0; i < count; i += 3) values.set(i, special[random() % special.size()]);
  return values;
}

}  // namespace

Array make_input(qr_dtype dtype, size_t count, uint64_t seed, Kind kind, double scale) {
  std::mt19937_64 random(seed);
  if (kind == Kind::kAnyBits) return any_bits(dtype, count, random);

  std::normal_distribution<float> normal;
  std::student_t_distribution<float> heavy(4);
  Array values(dtype, count);
  if (!is_float(dtype)) scale *= 20;
  for (size_t i = 0; i < count; ++i) {
    double value = kind == Kind::kHeavyTail ? heavy(random) : normal(random);
    if (kind == Kind::kOutlierChannels && i % 1024 % 101 == 37) value *= 30;
    if (kind == Kind::kMassive && i % 1021 == 500) value *= 2000;
    values.set(i, value * scale);
  }
  return values;
}

}  // namespace qr::test
