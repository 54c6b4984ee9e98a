// A prologue and an epilogue that handle every layout and fusion by branching at run time. They
// serve the combinations that have no specialized kernel.
#pragma once

#include "kernels/gpu/device/floats.cuh"
#include "kernels/gpu/device/rows.cuh"

namespace qr::gpu {

class AnyLoad {
 public:
  QR_DEVICE AnyLoad(const Prologue& prologue, Dtype dtype, bool saturate, const std::byte* data,
                    uint64_t position, uint32_t step)
      : slabs_(prologue.slabs),
        dtype_(dtype),
        saturate_(saturate),
        rows_({prologue.layout.share_pitch * widening(), prologue.layout.row_pitch * widening(),
               prologue.layout.row_bytes * widening(), 0},
              data, position * widening(), step * widening()) {}

  template <int kCount, class Offsets>
  QR_DEVICE void load(uint32_t share, uint32_t size_bytes, Offsets offset_of,
                      Packet<1> (&atoms)[kCount]) const {
    if (slabs_.count == 0) return rows_.load(share, size_bytes, offset_of, atoms);
    each_in_turn(atoms, [&](int i, Atom) { return sum_slabs(share, size_bytes, offset_of(i)); });
  }

 private:
  QR_DEVICE uint32_t widening() const { return slabs_.count != 0 && dtype_ != Dtype::kF32 ? 2 : 1; }

  QR_DEVICE Atom sum_slabs(uint32_t share, uint32_t size_bytes, uint32_t at) const {
    // A 16-bit result needs two atoms of each slab. For f32, `end` cuts off the second.
    const uint32_t end = min(size_bytes, at + kAtomBytes) * widening();
    SlabSum<2> sum;
    Rows slab = rows_;
    QR_NO_UNROLL
    for (uint32_t i = 0; i < slabs_.count; ++i, slab.advance(slabs_.pitch_bytes)) {
      Packet<1> halves[2];
      slab.load(share, end, [&](int half) { return at * widening() + half * kAtomBytes; }, halves);
      sum.add({halves[0].atom[0], halves[1].atom[0]});
    }
    return with_float(dtype_, [&]<class Float>() { return sum.template round<Float>(saturate_); });
  }

  const Slabs slabs_;
  const Dtype dtype_;
  const bool saturate_;
  const Rows rows_;
};

class AnyStore {
 public:
  QR_DEVICE AnyStore(const Epilogue& epilogue, Dtype dtype, bool saturate, std::byte* data,
                     uint64_t position, uint32_t step)
      : residual_(epilogue.norm.residual),
        position_(position),
        step_(step),
        dtype_(dtype),
        saturate_(saturate),
        rows_(epilogue.layout, data, position, step) {}

  template <int kCount, class Offsets>
  QR_DEVICE void store(uint32_t share, uint32_t size_bytes, Offsets offset_of,
                       Packet<1> (&atoms)[kCount]) const {
    if (residual_ != nullptr) {
      const Span<> residual(const_cast<std::byte*>(residual_) + position_ + share * step_,
                            size_bytes);
      each_in_turn(atoms, [&](int i, Atom sum) {
        Packet<1> old[1];
        residual.load(offset_of(i) / kAtomBytes, old);
        return with_float(dtype_, [&]<class Float>() {
          return add_rounded<Float>(sum, old[0].atom[0], saturate_);
        });
      });
    }
    rows_.store(share, size_bytes, offset_of, atoms);
  }

 private:
  const std::byte* const residual_;
  const uint64_t position_;
  const uint32_t step_;
  const Dtype dtype_;
  const bool saturate_;
  const Rows rows_;
};

}  // namespace qr::gpu
