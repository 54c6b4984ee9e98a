#include "client/tools/bench/reference/inputs.h"

#include <array>
#include <cmath>
#include <random>

namespace qr::bench {
namespace {

Array any_bits(qr_dtype dtype, size_t count, std::mt19937_64& random) {
  Array values(dtype, count);
  for (size_t i = 0; i < values.size_bytes(); ++i) values.data()[i] = std::byte(random() & 0xff);
  if (!is_float(dtype)) return values;

  // Random bits seldom produce the special values, so mix those in.
  const double largest = largest_value(dtype);
  const double least = 2 * rounding_error(dtype, 0);
  const std::array<double, 10> special{0.0,     -0.0,     INFINITY, -INFINITY, NAN,
                                       largest, -largest, least,    -least,    1};
  for (size_t i = 0; i < count; i += 3) values.set(i, special[random() % special.size()]);
  return values;
}

class Draw {
 public:
  explicit Draw(std::mt19937_64& random) : random_(random) {}

  double of(Kind kind, size_t index) {
    const auto times = [&](bool chosen, double factor) {
      return normal_(random_) * (chosen ? factor : 1);
    };
    switch (kind) {
      case Kind::kHeavyTail:
        return heavy_(random_);
      case Kind::kOutlierChannels:
        return times(index % 1024 % 101 == 37, 30);
      case Kind::kMassive:
        return times(index % 1021 == 500, 2000);
      case Kind::kScattered:
        return times(random_() % 1021 == 0, 2000);
      case Kind::kMassivePairs:
        return times(index % 1021 == 500 || index % 1021 == 501 + index / 1021 % 3, 2000);
      case Kind::kUniform:
        return uniform_(random_);
      case Kind::kSparse:
        return times(random_() % 10 != 0, 0);
      case Kind::kPositive:
        return std::max(0.0F, normal_(random_));
      case Kind::kAnyBlocks:
        return of_any_block(index);
      default:
        return normal_(random_);
    }
  }

 private:
  double of_any_block(size_t index) {
    if (index % 256 == 0) {
      shape_ = random_() % 6;
      scale_ = std::exp2(4 * uniform_(random_));
      outlier_ = std::exp2(9 * std::abs(uniform_(random_)));
      outlier_period_ = 16 << random_() % 8;
    }
    const double sign = random_() % 2 == 0 ? 1 : -1;
    const std::array<double, 6> shapes{normal_(random_),
                                       sign,
                                       1 + 0.01 * normal_(random_),
                                       sign * std::exp2(-20 * std::abs(uniform_(random_))),
                                       std::round(uniform_(random_)),
                                       std::sin(0.1 * outlier_ * static_cast<double>(index))};
    return shapes[shape_] * scale_ * (random_() % outlier_period_ == 0 ? outlier_ : 1);
  }

  std::mt19937_64& random_;
  std::normal_distribution<float> normal_;
  std::student_t_distribution<float> heavy_{4};
  std::uniform_real_distribution<float> uniform_{-1, 1};
  size_t shape_ = 0;
  double scale_ = 1;
  double outlier_ = 1;
  uint64_t outlier_period_ = 1;
};

}  // namespace

Array make_input(qr_dtype dtype, size_t count, uint64_t seed, Kind kind, double scale) {
  std::mt19937_64 random(seed);
  if (kind == Kind::kAnyBits) return any_bits(dtype, count, random);

  Draw draw(random);
  Array values(dtype, count);
  if (!is_float(dtype)) scale *= 20;
  for (size_t i = 0; i < count; ++i) values.set(i, draw.of(kind, i) * scale);
  return values;
}

}  // namespace qr::bench
