// Encodes, decodes and sums a lane's run of 32 values (see kernels/codec/codec.h for the terms).
// Every lane of a warp must call.
#pragma once

#include "kernels/gpu/codec/lossy_wire.cuh"
#include "kernels/gpu/codec/rotation.cuh"
#include "kernels/gpu/codec/run_scales.cuh"
#include "kernels/gpu/device/floats.cuh"
#include "kernels/gpu/device/span.cuh"
#include "kernels/gpu/protocol/call_view.h"

namespace qr::gpu {

struct Values {
  float value[kRunValues];

  QR_DEVICE float largest() const {
    float largest[2] = {};
    QR_UNROLL
    for (int i = 0; i < kRunValues; ++i)
      largest[i % 2] = larger_magnitude(largest[i % 2], value[i]);
    return larger_magnitude(largest[0], largest[1]);
  }
};

struct LossySum {
  Values values;  // all three fields are scaled by lossy_sum_unit() until finish()
  float sizes;    // the sum over the ranks of size_of_run()
  float ceiling;  // an upper bound on the sum's magnitudes; but see keep_in_range()
};

// One kernel serves both f16 and bf16: the branch is uniform over the grid, so it costs little.
template <Codec kCodec, int kValueBytes, bool kIsRefined>
class Lossy {
 public:
  static constexpr int kAtoms = kRunValues * kValueBytes / kAtomBytes;
  using Raw = Packet<kAtoms>;

  QR_DEVICE explicit Lossy(const KernelArgs& args)
      : saturate_(args.call.rule.saturate),
        on_fast_link_(args.group.link.is_fast()),
        dtype_(kValueBytes == 4 ? Dtype::kF32 : args.call.dtype),
        sum_unit_(args.call.sum_unit) {}
  // For values that are only encoded and decoded.
  QR_DEVICE Lossy(Dtype dtype, const Link& link)
      : saturate_(false), on_fast_link_(link.is_fast()), dtype_(dtype), sum_unit_(1) {}

  QR_DEVICE Values widen(const Raw& raw) const {
    Values values;
    with_type([&]<class Float>() {
      QR_UNROLL
      for (int i = 0; i < kRunValues; ++i) {
        values.value[i] = Float::widen(raw.atom[i / Float::kValues], i % Float::kValues);
      }
    });
    return values;
  }

  QR_DEVICE Raw narrow(const Values& values) const {
    Raw raw;
    with_type([&]<class Float>() {
      QR_UNROLL
      for (int i = 0; i < kAtoms; ++i)
        raw.atom[i] = Float::narrow(&values.value[i * Float::kValues]);
    });
    return raw;
  }

  QR_DEVICE EncodedRun encode(Values values) const {
    const uint32_t largest = max_of_block(bits_as<uint32_t>(values.largest()));
    const BlockKind kind = BlockKind::of(largest);
    if (__builtin_expect(!kind.is_finite(), 0)) {
      QR_UNROLL
      for (float& value : values.value) value = BlockKind::stand_in(value);
    }
    const float per_unit = kind.per_unit();
    Run run;
    QR_UNROLL
    for (int i = 0; i < kRunWords; ++i) {
      run.word[i] = halves(values.value[2 * i] * per_unit, values.value[2 * i + 1] * per_unit);
    }

    const uint32_t scale = format_.plain_scale(extremes_of_plain_run(run));
    const PerRun factors = from_each_run(format_.levels * reciprocal(PlainScale::value(scale)));
    const uint32_t tag = scale | kind.tag_of(lane_of_block());
    if (format_.is_float) return {round_to_minifloats<Mini>(run, factors), tag};
    const BlockShape shape{sum_of_block(BlockShape::logarithm_of(scale)),
                           sum_of_block(magnitudes_of_lane(run)),
                           bits_as<float>(largest) * per_unit};
    const bool wanted =
        kind.is_finite() && shape.is_worth_rotating(format_, kIsRefined, on_fast_link_);
    PerRun errors;
    // This copy of the rounding is compiled without its errors.
    if (!any_of_warp(wanted)) return {round_to_integers(run, factors, format_.levels, errors), tag};
    EncodedRun encoded{round_to_integers(run, factors, format_.levels, errors), tag};
    const float error = Format::plain_error(scale, sum_of_plain_run(errors) * kPerZoom);
    try_rotation(run, kind, shape, wanted ? error : 0, encoded);
    return encoded;
  }

  // Starts a sum from the rank's own, unquantized values, which are already in `sum.values`.
  QR_DEVICE void weigh(LossySum& sum) const {
    QR_UNROLL
    for (float& value : sum.values.value) value *= sum_unit_;
    sum.sizes = sum.ceiling = sum.values.largest();
  }

  // Adding to +0 turns the product of code 0 and a negative scale into +0.
  QR_DEVICE void add(LossySum& sum, const EncodedRun& encoded, bool is_one_of_many) const {
    const Decoded decoded = open(encoded);
    const float unit = is_one_of_many ? decoded.unit * sum_unit_ : decoded.unit;
    add_run(decoded.run, unit, sum.values);
    sum.sizes = fmaf(decoded.size, unit, sum.sizes);
    sum.ceiling += is_one_of_many ? kBlockCeiling * unit : unit;
  }

  // Leaves what the encoding lost of the values.
  QR_DEVICE void subtract(Values& values, const EncodedRun& encoded) const {
    const Decoded decoded = open(encoded);
    add_run(decoded.run, -decoded.unit, values);
  }

  QR_DEVICE float largest() const { return largest_finite(dtype_); }

  QR_DEVICE void finish(LossySum& sum, const RunScales<kValueBytes>& scales) const {
    const float largest = largest_finite(dtype_);
    const float safe = 0.5F * largest / (scales.exist() ? kLargestScale : 1);
    if (__builtin_expect(any_of_warp(!(sum.ceiling <= safe)), 0)) {
      const float slack =
          format_.bound * bits_as<float>(max_of_block(bits_as<uint32_t>(sum.sizes)));
      scales.apply(sum.values.value, [&](float value, float scale) {
        const float per_scale = scales.exist() ? reciprocal(scale) : 1;
        return finish_lossy_sum(value, slack, largest, saturate_, per_scale);
      });
    } else {
      QR_UNROLL
      for (float& value : sum.values.value) value *= 2;
    }
  }

  // For values that were decoded from one rank and not summed; `ceiling` then holds the block's
  // unit. The sender encoded only finite values in range, and quantization must not make them
  // infinite.
  QR_DEVICE void keep_in_range(LossySum& sum) const {
    const float largest = largest_finite(dtype_);
    if (__builtin_expect(sum.ceiling > largest * (1 / kBlockCeiling) && !isinf(sum.ceiling), 0)) {
      QR_UNROLL
      for (float& value : sum.values.value) value = fminf(fmaxf(value, -largest), largest);
    }
  }

 private:
  static constexpr Format kFormat = format_of(kCodec);
  static constexpr float kPerZoom = 1 / (kErrorZoom * kErrorZoom);

  using Mini = std::conditional_t<kFormat.bits == Fp8::kBits, Fp8, Fp6>;

  struct Decoded {
    Run run;
    float unit;
    float size;
  };

  template <class Body>
  QR_DEVICE void with_type(Body body) const {
    if constexpr (kValueBytes == 4) {
      body.template operator()<F32>();
    } else if (dtype_ == Dtype::kF16) {
      body.template operator()<F16>();
    } else {
      body.template operator()<Bf16>();
    }
  }

  // Replaces the plain encoding if the rotated one has less error in the whole block.
  QR_DEVICE void try_rotation(Run& run, BlockKind kind, const BlockShape& shape, float plain_error,
                              EncodedRun& encoded) const {
    const Outlier outlier = take_outliers(run, shape.largest, shape.outlier_threshold());
    apply_signs(run);
    hadamard(run);
    const Extremes extremes = extremes_of_lane(run);
    const uint32_t scale = format_.rotated_scale(extremes);
    const float factor = format_.levels * reciprocal(RotatedScale::value(scale));
    PerRun factors = for_all_runs(factor);
    uint32_t fine_tags = 0;
    QR_UNROLL
    for (int i = 0; i < kQuarters; ++i) {
      if (kIsRefined && !outlier.exists() &&
          format_.may_be_fine(extremes_of_quarter(run, i), scale)) {
        fine_tags |= fine_tag(i);
        factors.quarter[i] = both(factor * (1 / kFineStep));
      }
    }
    PerRun errors;
    const Codes codes = round_to_integers(run, factors, format_.levels, errors);
    QR_UNROLL
    for (int i = 0; i < kQuarters; ++i) {
      if ((fine_tags & fine_tag(i)) != 0)
        errors.quarter[i] = errors.quarter[i] * both(kFineStep * kFineStep);
    }
    const float error =
        format_.rotation_error(extremes, scale, sum_of_lane(errors) * kPerZoom, shape.largest);
    if (sum_of_block(error - plain_error) < 0) {
      const uint32_t lane = lane_of_block();
      encoded = {codes,
                 scale | fine_tags | outlier.tag_of(lane) | kind.with_rotation().tag_of(lane)};
    }
  }

  QR_DEVICE Decoded open(const EncodedRun& encoded) const {
    const BlockKind kind{bits_of_8_lanes(encoded.tag >> BlockKind::kTagBit != 0)};
    const float per_level = format_.per_level();
    PerRun steps = from_each_run(PlainScale::value(encoded.tag) * per_level);
    if (format_.is_float || !any_of_warp(kind.is_rotated())) {
      const Run run = format_.is_float ? minifloats_of<Mini>(encoded.codes)
                                       : integers_of(encoded.codes, format_.levels, 0);
      return {times(run, steps), kind.unit(), size_of_run(format_, kind, encoded.tag, {})};
    }
    const bool carries = carries_outlier(encoded.tag) && kind.is_rotated();
    Run run =
        integers_of(encoded.codes, format_.levels, kind.is_rotated() && !carries ? encoded.tag : 0);
    if (kind.is_rotated()) {
      hadamard(run);
      apply_signs(run);
      steps = for_all_runs(RotatedScale::value(encoded.tag) * (per_level * (1.0F / kRunValues)));
    }
    run = times(run, steps);
    const Outlier outlier = restore_outliers(run, encoded.tag, carries);
    return {run, kind.unit(), size_of_run(format_, kind, encoded.tag, outlier)};
  }

  static QR_DEVICE Run times(Run run, const PerRun& steps) {
    QR_UNROLL
    for (int i = 0; i < kRunWords; ++i)
      run.word[i] = run.word[i] * steps.quarter[i / kQuarterWords];
    return run;
  }

  static QR_DEVICE void add_run(const Run& run, float unit, Values& sum) {
    QR_UNROLL
    for (int i = 0; i < kRunWords; ++i) {
      const FloatPair pair = widen_f16(run.word[i].bits);
      sum.value[2 * i] = fmaf(pair.low, unit, sum.value[2 * i]);
      sum.value[2 * i + 1] = fmaf(pair.high, unit, sum.value[2 * i + 1]);
    }
  }

  const Format format_ = kFormat;
  const bool saturate_;
  const bool on_fast_link_;
  const Dtype dtype_;
  const float sum_unit_;
};

}  // namespace qr::gpu
