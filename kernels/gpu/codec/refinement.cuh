// What column scales and feedback add to a stage's work on one run. Between its load and its store,
// a value stays divided by its scale.
#pragma once

#include "kernels/gpu/codec/lossy.cuh"
#include "kernels/gpu/protocol/tiles.cuh"

namespace qr::gpu {

template <class Coder, int kValueBytes>
class Refinement {
  using Raw = typename Coder::Raw;

 public:
  // `first_column` is that of the tile's first value, and `packet` counts the runs of a share.
  QR_DEVICE Refinement(const KernelArgs& args, const Coder& coder, const Tile& tile,
                       uint32_t first_column, uint32_t share, uint32_t packet)
      : coder_(coder), packet_(packet) {
    const CallView& call = args.call;
    if (call.row_length != 0) {
      const uint32_t offset = share * call.route.share_stride + Raw::first_byte(packet);
      scales_.first = scale_table(call) + (first_column + offset / kValueBytes) % call.row_length;
    }
    if (std::byte* const carry = call.carries[rank_of_this_block(args.group)]) {
      const uint64_t share_start = scatters(call.collective) ? share * call.size_bytes : 0;
      carry_ = {tile.start(carry + share_start, share), tile.share_bytes(share)};
    }
  }

  QR_DEVICE const RunScales<kValueBytes>& scales() const { return scales_; }

  QR_DEVICE void after_load(Values& values) const {
    if (carry_.base != nullptr) {
      Raw raw[1];
      Span<>(carry_.base, carry_.size_bytes).load(packet_, raw);
      const Values carried = coder_.widen(raw[0]);
      QR_UNROLL
      for (int i = 0; i < kRunValues; ++i)
        values.value[i] = with_carry(values.value[i], carried.value[i], coder_.largest());
    }
    if (scales_.exist())
      scales_.apply(values.value,
                    [](float value, float scale) { return value * reciprocal(scale); });
  }

  // Keeps `weight` times what the encoding lost of the values.
  QR_DEVICE void after_send(Values& values, const EncodedRun& encoded, float weight) const {
    if (carry_.base == nullptr) return;
    coder_.subtract(values, encoded);
    scales_.apply(values.value, [&](float lost, float scale) {
      return as_carry(lost * scale * weight, coder_.largest());
    });
    store_carry(coder_.narrow(values));
  }

  // No value is above `ceiling`. `has_own` says that the rank's own values went into them whole,
  // which uses up the carry.
  QR_DEVICE void before_store(Values& values, float ceiling, bool has_own) const {
    if (has_own && carry_.base != nullptr) store_carry({});
    if (!scales_.exist()) return;
    if (__builtin_expect(ceiling <= coder_.largest() / kLargestScale, 1))
      return scales_.apply(values.value, [](float value, float scale) { return value * scale; });
    scales_.apply(values.value, [&](float value, float scale) {
      return unscaled(value, scale, coder_.largest());
    });
  }

 private:
  QR_DEVICE void store_carry(const Raw& carry) const {
    Raw raw[1] = {carry};
    Span<>(carry_.base, carry_.size_bytes).store(packet_, raw);
  }

  const Coder& coder_;
  const uint32_t packet_;
  RunScales<kValueBytes> scales_;
  Window carry_{};
};

// Takes its place in the kernels that are not refined.
template <int kValueBytes>
struct NoRefinement {
  QR_DEVICE RunScales<kValueBytes> scales() const { return {}; }
  QR_DEVICE void after_load(Values&) const {}
  QR_DEVICE void after_send(Values&, const EncodedRun&, float) const {}
  QR_DEVICE void before_store(Values&, float, bool) const {}
};

}  // namespace qr::gpu
