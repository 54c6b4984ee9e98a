// Loops over a codec's block, laid out as 32 rows of 8 columns. A rotated run is a column, and a
// plain run is the even or the odd columns of a quarter (8 rows), so no loop needs a shuffle.
// Highway includes this once for each instruction set.
#if defined(QR_CPU_BLOCK_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QR_CPU_BLOCK_INL_H
#undef QR_CPU_BLOCK_INL_H
#else
#define QR_CPU_BLOCK_INL_H
#endif

#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/codec/codec.h"
#include "kernels/cpu/floats-inl.h"

HWY_BEFORE_NAMESPACE();
namespace qr::cpu::HWY_NAMESPACE {

inline constexpr size_t kColumns = kBlockRuns;
inline constexpr size_t kRows = kRunValues;
inline constexpr size_t kQuarterRows = kRows / kQuarters;

using Floats = hn::CappedTag<float, kColumns>;
using Words = hn::RebindToUnsigned<Floats>;
using Block = std::array<float, kBlockValues>;
using Codes = std::array<uint32_t, kBlockValues>;
// A cell is one column of one quarter, and so lies within a single run of either kind.
using Cells = std::array<float, kQuarters * kColumns>;

constexpr size_t plain_run_of(size_t cell) { return cell / kColumns * 2 + cell % 2; }
constexpr size_t rotated_run_of(size_t cell) { return cell % kColumns; }

// Calls `body(cell, first)` for each SIMD vector of cells. `first` is the index in the block of
// that cell's first value.
template <class Body>
HWY_INLINE void each_cell(Body body) {
  for (size_t cell = 0; cell < kQuarters * kColumns; cell += hn::Lanes(Floats())) {
    body(cell, cell / kColumns * kQuarterRows * kColumns + cell % kColumns);
  }
}

// The bits of the largest magnitude, or of a NaN.
inline uint32_t largest_of(const Block& block) {
  const hn::ScalableTag<float> d;
  const hn::RebindToSigned<decltype(d)> di;
  auto largest = hn::Zero(di);
  for (size_t i = 0; i < kBlockValues; i += hn::Lanes(d)) {
    largest = hn::Max(largest, hn::BitCast(di, hn::Abs(hn::LoadU(d, &block[i]))));
  }
  return hn::GetLane(hn::MaxOfLanes(di, largest));
}

inline float magnitudes_of(const Block& block) {
  const hn::ScalableTag<float> d;
  auto sum = hn::Zero(d);
  for (size_t i = 0; i < kBlockValues; i += hn::Lanes(d))
    sum = hn::Add(sum, hn::Abs(hn::LoadU(d, &block[i])));
  return hn::GetLane(hn::SumOfLanes(d, sum));
}

struct CellExtremes {
  Cells high;
  Cells low;

  Extremes operator[](size_t cell) const { return {high[cell], -low[cell]}; }

  template <size_t (*kRunOf)(size_t)>
  HWY_INLINE std::array<Extremes, kBlockRuns> by_run() const {
    std::array<Extremes, kBlockRuns> runs{};
#pragma GCC unroll 32
    for (size_t cell = 0; cell < high.size(); ++cell) {
      Extremes& run = runs[kRunOf(cell)];
      run = {std::max(run.positive, high[cell]), std::max(run.negative, -low[cell])};
    }
    return runs;
  }
};

HWY_INLINE CellExtremes extremes_of(const Block& block) {
  const Floats d;
  CellExtremes cells;
  each_cell([&](size_t cell, size_t first) HWY_ATTR {
    auto most = hn::Zero(d);
    auto least = hn::Zero(d);
    for (size_t row = 0; row < kQuarterRows; ++row) {
      most = hn::Max(most, hn::LoadU(d, &block[first + row * kColumns]));
      least = hn::Min(least, hn::LoadU(d, &block[first + row * kColumns]));
    }
    hn::StoreU(most, d, &cells.high[cell]);
    hn::StoreU(least, d, &cells.low[cell]);
  });
  return cells;
}

template <size_t kCount>
HWY_INLINE void butterflies(float* first, size_t stride) {
  const Floats d;
#pragma GCC unroll 16
  for (size_t i = 0; i < kCount / 2; ++i) {
    const auto a = hn::LoadU(d, first + i * stride);
    const auto b = hn::LoadU(d, first + (i + kCount / 2) * stride);
    hn::StoreU(hn::Add(a, b), d, first + i * stride);
    hn::StoreU(hn::Sub(a, b), d, first + (i + kCount / 2) * stride);
  }
  if constexpr (kCount > 2) {
    butterflies<kCount / 2>(first, stride);
    butterflies<kCount / 2>(first + kCount / 2 * stride, stride);
  }
}

// Transforms each column. Not normalized: doing it twice multiplies by 32.
inline void hadamard(Block& block) {
  for (size_t column = 0; column < kColumns; column += hn::Lanes(Floats())) {
    butterflies<kRows>(&block[column], kColumns);
  }
}

inline void apply_signs(Block& block) {
  const Floats d;
#pragma GCC unroll 32
  for (size_t row = 0; row < kRows; ++row) {
    if (!is_negated(static_cast<int>(row))) continue;
    for (size_t i = row * kColumns; i < (row + 1) * kColumns; i += hn::Lanes(d)) {
      hn::StoreU(hn::Neg(hn::LoadU(d, &block[i])), d, &block[i]);
    }
  }
}

// Adding this to a small float rounds it to an integer, which is left in the low mantissa bits.
inline constexpr float kRounder = 0x1.8p23F;

// Code 0 stands for -levels. Returns each cell's sum of squared rounding errors.
inline Cells round_to_integers(const Block& block, const Cells& factors, float levels,
                               Codes& codes) {
  const Floats d;
  const Words du;
  const auto bias = hn::Set(d, kRounder + levels);
  Cells errors;
  each_cell([&](size_t cell, size_t first) HWY_ATTR {
    auto squares = hn::Zero(d);
    for (size_t i = first; i < first + kQuarterRows * kColumns; i += kColumns) {
      const auto value = hn::Mul(hn::LoadU(d, &block[i]), hn::LoadU(d, &factors[cell]));
      const auto code = hn::Add(value, bias);
      const auto error = hn::Sub(value, hn::Sub(code, bias));
      squares = hn::MulAdd(error, error, squares);
      hn::StoreU(hn::BitCast(du, code), du, &codes[i]);
    }
    hn::StoreU(squares, d, &errors[cell]);
  });
  return errors;
}

inline void integers_of(const Codes& codes, const Cells& steps, float levels, Block& block) {
  const Floats d;
  const Words du;
  each_cell([&](size_t cell, size_t first) HWY_ATTR {
    for (size_t i = first; i < first + kQuarterRows * kColumns; i += kColumns) {
      const auto code = hn::Or(hn::BitCast(d, hn::LoadU(du, &codes[i])), hn::Set(d, kRounder));
      const auto value = hn::Sub(code, hn::Set(d, kRounder + levels));
      hn::StoreU(hn::Mul(value, hn::LoadU(d, &steps[cell])), d, &block[i]);
    }
  });
}

// E4M3 or E3M2, scaled so that its largest value is 1.75.
struct Minifloat {
  explicit Minifloat(uint32_t bits)
      : sign(1U << (bits - 1)),
        dropped(bits == 8 ? 20 : 21),
        least_normal(bits == 8 ? 0x1p-14F : 0x1p-6F) {}

  uint32_t sign;
  int dropped;  // how many of fp32's fraction bits a code lacks
  float least_normal;

  // Adding `least_normal` to a subnormal value lets exponent 0 be rounded like the others.
  void encode(const Block& block, const Cells& factors, Codes& codes) const {
    const Floats d;
    const Words du;
    const auto least = hn::Set(d, least_normal);
    each_cell([&](size_t cell, size_t first) HWY_ATTR {
      for (size_t i = first; i < first + kQuarterRows * kColumns; i += kColumns) {
        const auto value = hn::Mul(hn::LoadU(d, &block[i]), hn::LoadU(d, &factors[cell]));
        const auto size = hn::Abs(value);
        const auto tiny = hn::Lt(size, least);
        const auto bits =
            hn::Sub(hn::BitCast(du, hn::IfThenElse(tiny, hn::Add(size, least), size)),
                    hn::BitCast(du, hn::IfThenElse(tiny, least, hn::Set(d, least_normal / 2))));
        const auto odd = hn::And(hn::ShiftRightSame(bits, dropped), hn::Set(du, 1));
        const auto rounded = hn::Add(hn::Add(bits, odd), hn::Set(du, (1U << (dropped - 1)) - 1));
        const auto negative = hn::RebindMask(du, hn::Lt(value, hn::Zero(d)));
        hn::StoreU(hn::Or(hn::ShiftRightSame(rounded, dropped),
                          hn::IfThenElseZero(negative, hn::Set(du, sign))),
                   du, &codes[i]);
      }
    });
  }

  void decode(const Codes& codes, const Cells& steps, Block& block) const {
    const Floats d;
    const Words du;
    const auto least = hn::Set(d, least_normal);
    each_cell([&](size_t cell, size_t first) HWY_ATTR {
      for (size_t i = first; i < first + kQuarterRows * kColumns; i += kColumns) {
        const auto code = hn::LoadU(du, &codes[i]);
        const auto moved = hn::ShiftLeftSame(hn::And(code, hn::Set(du, sign - 1)), dropped);
        const auto normal =
            hn::BitCast(d, hn::Add(moved, hn::BitCast(du, hn::Set(d, least_normal / 2))));
        const auto size =
            hn::IfThenElse(hn::Lt(normal, least), hn::Sub(hn::Add(normal, normal), least), normal);
        const auto value = hn::Mul(size, hn::LoadU(d, &steps[cell]));
        const auto negative = hn::RebindMask(d, hn::TestBit(code, hn::Set(du, sign)));
        hn::StoreU(hn::IfThenElse(negative, hn::Neg(value), value), d, &block[i]);
      }
    });
  }
};

// A bit plane: bits kFirst to kFirst + kWidth - 1 of all codes, in kWidth words for each column.
template <int kFirst, int kWidth>
struct Plane {
  static constexpr size_t kPerWord = 32 / kWidth;

  static void pack(const Codes& codes, uint32_t* planes) {
    const Words du;
    each_word([&](size_t word, size_t first) HWY_ATTR {
      auto bits = hn::Zero(du);
#pragma GCC unroll 32
      for (size_t i = 0; i < kPerWord; ++i) {
        const auto code = hn::LoadU(du, &codes[first + i * kColumns]);
        bits = hn::Or(bits, hn::ShiftLeftSame(field(code, kFirst), static_cast<int>(i * kWidth)));
      }
      hn::StoreU(bits, du, planes + word);
    });
  }

  // Unpack the lowest plane first: it overwrites `codes`, and the others are ORed in.
  static void unpack(const uint32_t* planes, Codes& codes) {
    const Words du;
    each_word([&](size_t word, size_t first) HWY_ATTR {
      const auto bits = hn::LoadU(du, planes + word);
#pragma GCC unroll 32
      for (size_t i = 0; i < kPerWord; ++i) {
        uint32_t* const code = &codes[first + i * kColumns];
        const auto part = hn::ShiftLeft<kFirst>(field(bits, static_cast<int>(i * kWidth)));
        hn::StoreU(kFirst == 0 ? part : hn::Or(part, hn::LoadU(du, code)), du, code);
      }
    });
  }

 private:
  static HWY_INLINE hn::Vec<Words> field(hn::Vec<Words> bits, int shift) {
    return hn::And(hn::ShiftRightSame(bits, shift), hn::Set(Words(), (1U << kWidth) - 1));
  }

  template <class Body>
  static HWY_INLINE void each_word(Body body) {
    for (size_t i = 0; i < kWidth * kColumns; i += hn::Lanes(Words())) {
      body(kFirst * kColumns + i, i / kColumns * kPerWord * kColumns + i % kColumns);
    }
  }
};

// Calls `body` with each bit plane of a code that is `bits` wide.
template <class Body>
HWY_INLINE void each_plane(uint32_t bits, Body body) {
  if (bits == 8) return body(Plane<0, 8>());
  if (bits == 3) {
    body(Plane<0, 2>());
    return body(Plane<2, 1>());
  }
  body(Plane<0, 4>());
  if (bits == 6) body(Plane<4, 2>());
}

}  // namespace qr::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
