// Transposes [outer, inner, row] to [inner, outer, row], as a permutation of rows.
#pragma once

#include <cstddef>
#include <cstdint>

namespace qr {

// With m = outer·inner − 1, row p < m moves to p·outer mod m. In place, that is two rounds of
// swaps that are independent of each other, and so need no scratch memory (Yang, Ellis, Mamakani
// and Ruskey, "In-place permuting and perfect shuffling using involutions", 2013).
struct Permutation {
  const std::byte* in;
  std::byte* out;
  uint64_t outer;
  uint64_t inner;
  uint64_t row_bytes;

  constexpr uint64_t rows() const { return outer * inner; }
  constexpr uint64_t size_bytes() const { return rows() * row_bytes; }
  constexpr uint64_t source_of(uint64_t row) const { return row % outer * inner + row / outer; }

  constexpr uint32_t swap_rounds() const {
    if (outer == 1 || inner == 1) return 0;
    return outer == inner ? 1 : 2;
  }

  // The row that swaps with `row` in this round, or `row` itself if it stays.
  constexpr uint64_t partner_of(uint64_t row, uint32_t round) const {
    if (outer == inner) return source_of(row);
    const uint64_t last = rows() - 1;
    if (row == 0 || row == last) return row;
    return last <= UINT32_MAX ? reflect<uint32_t>(row, last, round == 0 ? 1 : outer)
                              : reflect<uint64_t>(row, last, round == 0 ? 1 : outer);
  }

 private:
  // Returns g·(factor / (row / g) mod (m / g)), where g = gcd(row, m) and the division by row / g
  // is modular.
  template <class Index>
  static constexpr uint64_t reflect(Index row, Index m, uint64_t factor) {
    // Extended Euclid, for the modular inverse. The coefficients of `row` alternate in sign, so
    // only their magnitudes are kept.
    Index divisor = m;
    Index before = 0;
    Index now = 1;
    bool negative = true;
    for (Index rest = row; rest != 0; negative = !negative) {
      const Index quotient = divisor / rest;
      const Index remainder = divisor - quotient * rest;
      const Index next = before + quotient * now;
      divisor = rest;
      rest = remainder;
      before = now;
      now = next;
    }
    const uint64_t modulus = now;
    const auto add = [=](uint64_t a, uint64_t b) {
      return a + b - (a + b < modulus ? 0 : modulus);
    };
    // Multiplies by doubling and adding, since the product may not fit in 64 bits.
    uint64_t product = 0;
    for (uint64_t term = negative ? modulus - before : before; factor != 0; factor /= 2) {
      if (factor % 2 != 0) product = add(product, term);
      term = add(term, term);
    }
    return product * divisor;
  }
};

}  // namespace qr
