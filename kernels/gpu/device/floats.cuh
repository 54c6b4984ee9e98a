// The float types: how an atom of each is widened to accumulators, and narrowed back.
#pragma once

#include <limits>

#include "intrinsics.cuh"
#include "kernels/codec/numbers.h"

namespace qr::gpu {

template <Dtype kDtype>
struct HalfFloat {
  using Wide = float;
  static constexpr int kValues = 8;
  static constexpr float kLargest = largest_finite(kDtype);

  static QR_DEVICE FloatPair widen_pair(uint32_t pair) {
    if constexpr (kDtype == Dtype::kF16) return widen_f16(pair);
    return {bits_as<float>(pair << 16), bits_as<float>(pair & 0xffff'0000)};
  }

  static QR_DEVICE float widen(const Atom& atom, int index) {
    const FloatPair pair = widen_pair(atom.word[index / 2]);
    return index % 2 == 0 ? pair.low : pair.high;
  }

  static QR_DEVICE Atom narrow(const float* values) {
    Atom atom;
    QR_UNROLL
    for (int i = 0; i < 4; ++i, values += 2) {
      const FloatPair pair{values[0], values[1]};
      atom.word[i] = kDtype == Dtype::kF16 ? narrow_f16(pair) : narrow_bf16(pair);
    }
    return atom;
  }
};

using F16 = HalfFloat<Dtype::kF16>;
using Bf16 = HalfFloat<Dtype::kBf16>;

struct F32 {
  using Wide = float;
  static constexpr int kValues = 4;
  static constexpr float kLargest = largest_finite(Dtype::kF32);

  static QR_DEVICE float widen(const Atom& atom, int index) {
    return bits_as<float>(atom.word[index]);
  }

  static QR_DEVICE Atom narrow(const float* values) {
    Atom atom;
    QR_UNROLL
    for (int i = 0; i < 4; ++i) {
      atom.word[i] = isnan(values[i]) ? ~kSignBit : bits_as<uint32_t>(values[i]);
    }
    return atom;
  }
};

template <class Body>
QR_DEVICE auto with_float(Dtype dtype, Body body) {
  if (dtype == Dtype::kF16) return body.template operator()<F16>();
  if (dtype == Dtype::kBf16) return body.template operator()<Bf16>();
  return body.template operator()<F32>();
}

template <class Float>
QR_DEVICE Atom narrow_sums(typename Float::Wide* values, bool saturate) {
  if (saturate) {
    QR_UNROLL
    for (int i = 0; i < Float::kValues; ++i) {
      if (values[i] > Float::kLargest) values[i] = Float::kLargest;
      if (values[i] < -Float::kLargest) values[i] = -Float::kLargest;
    }
  }
  return Float::narrow(values);
}

template <class Float>
QR_DEVICE Atom add_rounded(const Atom& a, const Atom& b, bool saturate) {
  float sums[Float::kValues];
  QR_UNROLL
  for (int i = 0; i < Float::kValues; ++i) sums[i] = Float::widen(a, i) + Float::widen(b, i);
  return narrow_sums<Float>(sums, saturate);
}

// Accumulates `kAtoms` atoms of f32 over the slabs of a split-K input.
template <int kAtoms>
class SlabSum {
 public:
  // Starts from -0, since +0 + -0 would give +0.
  QR_DEVICE SlabSum() {
    QR_UNROLL
    for (float& value : values_) value = -0.0F;
  }

  QR_DEVICE void add(const Atom (&atoms)[kAtoms]) {
    QR_UNROLL
    for (int i = 0; i < 4 * kAtoms; ++i) values_[i] += F32::widen(atoms[i / 4], i % 4);
  }

  template <class Float>
  QR_DEVICE Atom round(bool saturate) {
    return narrow_sums<Float>(values_, saturate);
  }

 private:
  float values_[4 * kAtoms];
};

QR_DEVICE uint64_t long_word(const Atom& atom, int index) {
  const int low = 2 * index;
  return atom.word[low] | uint64_t{atom.word[low + 1]} << 32;
}

QR_DEVICE Atom atom_of(uint64_t low, uint64_t high) {
  return {{static_cast<uint32_t>(low), static_cast<uint32_t>(low >> 32),
           static_cast<uint32_t>(high), static_cast<uint32_t>(high >> 32)}};
}

struct F64 {
  using Wide = double;
  static constexpr int kValues = 2;
  static constexpr double kLargest = std::numeric_limits<double>::max();

  static QR_DEVICE double widen(const Atom& atom, int index) {
    return bits_as<double>(long_word(atom, index));
  }

  static QR_DEVICE Atom narrow(const double* values) {
    const auto bits = [](double value) {
      return isnan(value) ? nan_pattern(Dtype::kF64) : bits_as<uint64_t>(value);
    };
    return atom_of(bits(values[0]), bits(values[1]));
  }
};

}  // namespace qr::gpu
