// The arithmetic of RMSNorm. Every kernel sums a row's squares in the same order, so that a row's
// bits do not depend on the batch: within each atom, across each chunk's 32 lanes, serially over
// every 32nd chunk, and then across those 32 sums.
#pragma once

#include "kernels/gpu/device/floats.cuh"
#include "kernels/gpu/device/lanes.cuh"
#include "kernels/gpu/device/span.cuh"
#include "kernels/select/operands.h"

namespace qr::gpu {

inline constexpr uint32_t kChunkLanes = kChunkBytes / kAtomBytes;

QR_DEVICE float sum_of_chunk(float own) {
  return across_lanes<kChunkLanes>(own, [](float a, float b) { return a + b; });
}

template <class Float>
QR_DEVICE float squares_of_chunk(const Atom& atom) {
  float sum = 0;
  QR_UNROLL
  for (int i = 0; i < Float::kValues; ++i)
    sum = fmaf(Float::widen(atom, i), Float::widen(atom, i), sum);
  return sum_of_chunk(sum);
}

template <class Float>
class RowScaler {
 public:
  using Fp8s = Words<Float::kValues / 4>;

  QR_DEVICE explicit RowScaler(const Norm& norm)
      : norm_(norm),
        scale_(norm.fp8_scale != nullptr
                   ? load_from<float>(reinterpret_cast<const std::byte*>(norm.fp8_scale))
                   : 1) {}

  // The factor to scale a row by. Each of 32 lanes passes its partial sum of the row's squares.
  QR_DEVICE float factor(float squares) const {
    const uint32_t columns = norm_.row_bytes / (kAtomBytes / Float::kValues);
    const float mean =
        fmaf(sum_of_chunk(squares), reciprocal(static_cast<float>(columns)), norm_.epsilon);
    return rsqrtf(mean) * reciprocal(scale_);
  }

  // Calls `store` with the normalized values: an Atom, or Fp8s.
  template <class Store>
  QR_DEVICE void scale(const Atom& atom, float factor, const Atom& weights, Store store) const {
    float values[Float::kValues];
    QR_UNROLL
    for (int i = 0; i < Float::kValues; ++i) {
      values[i] = Float::widen(atom, i) * factor * Float::widen(weights, i);
    }
    if (!norm_.is_fp8) return store(Float::narrow(values));
    Fp8s codes;
    QR_UNROLL
    for (int i = 0; i < Float::kValues; i += 4) {
      codes.word[i / 4] = narrow_e4m3({values[i], values[i + 1]}) |
                          narrow_e4m3({values[i + 2], values[i + 3]}) << 16;
    }
    store(codes);
  }

  // For aligned rows. `position` and `at` count bytes of the call's type.
  QR_DEVICE void scale_to(uint64_t position, uint32_t at, const Atom& atom, float factor,
                          const Atom& weights) const {
    scale(atom, factor, weights, [&](auto words) {
      constexpr uint32_t kNarrowing = kAtomBytes / sizeof words;
      store_at<Sharing::kPrivate>(norm_.out + position / kNarrowing, at / kNarrowing, 0, words);
    });
  }

  QR_DEVICE Atom weights_at(uint32_t column_bytes) const {
    return load_at<Sharing::kBuffer, Atom>(const_cast<std::byte*>(norm_.weight), column_bytes);
  }

 private:
  const Norm& norm_;
  const float scale_;
};

}  // namespace qr::gpu
