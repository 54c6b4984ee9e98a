// E4M3 and E3M2, by the formulas of the OCP Microscaling Formats specification, version 1.0.
#pragma once

#include <cmath>
#include <cstdint>

namespace qr::bench {

struct ElementFormat {
  int fraction_bits;
  int bias;
  uint32_t sign;          // the sign bit's mask
  uint32_t largest_code;  // the next code is NaN in E4M3; E3M2 has no NaN

  double value(uint32_t code) const {
    const auto exponent = static_cast<int>(code % sign >> fraction_bits);
    const double fraction = std::ldexp(code % (1U << fraction_bits), -fraction_bits);
    const double size =
        exponent == 0 ? std::ldexp(fraction, 1 - bias) : std::ldexp(1 + fraction, exponent - bias);
    return code >= sign ? -size : size;
  }

  // Ties go to the even code, and what is too large saturates.
  uint32_t nearest(double number) const {
    uint32_t best = 0;
    for (uint32_t code = 1; code <= largest_code; ++code) {
      const double middle = (value(code - 1) + value(code)) / 2;
      if (std::abs(number) > middle || (std::abs(number) == middle && code % 2 == 0)) best = code;
    }
    return best + (std::signbit(number) ? sign : 0);
  }
};

inline constexpr ElementFormat kE4M3{3, 7, 0x80, 0x7e};
inline constexpr ElementFormat kE3M2{2, 3, 0x20, 0x1f};

}  // namespace qr::bench
