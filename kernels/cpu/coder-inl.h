// Encodes and decodes a block of fp32 values. On the wire: 8 tags, then the codes' bit planes.
// Highway includes this once for each instruction set.
#if defined(QR_CPU_CODER_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QR_CPU_CODER_INL_H
#undef QR_CPU_CODER_INL_H
#else
#define QR_CPU_CODER_INL_H
#endif

#include <cstring>
#include <utility>

#include "kernels/cpu/block-inl.h"

HWY_BEFORE_NAMESPACE();
namespace qr::cpu::HWY_NAMESPACE {

class Coder {
 public:
  Coder(Codec codec, bool is_refined, bool on_fast_link)
      : format_(format_of(codec)), is_refined_(is_refined), on_fast_link_(on_fast_link) {}

  const Format& format() const { return format_; }
  size_t wire_bytes() const { return sizeof(Tags) + format_.bits * kBlockValues / 8; }

  // Overwrites the block.
  void encode(Block& block, std::byte* wire) const {
    const uint32_t largest = largest_of(block);
    BlockKind kind = BlockKind::of(largest);
    if (!kind.is_finite()) std::ranges::transform(block, block.begin(), BlockKind::stand_in);
    for (float& value : block) value *= kind.per_unit();

    Encoding plain;
    Encoding rotated;
    encode_plain(block, plain);
    if (!format_.is_float && kind.is_finite()) {
      BlockShape shape{0, magnitudes_of(block), bits_as<float>(largest) * kind.per_unit()};
      for (const uint16_t tag : plain.tags) shape.logarithms += BlockShape::logarithm_of(tag);
      if (shape.is_worth_rotating(format_, is_refined_, on_fast_link_)) {
        encode_rotated(block, shape, rotated);
        if (rotated.error < plain.error) kind = kind.with_rotation();
      }
    }
    Encoding& best = kind.is_rotated() ? rotated : plain;
    for (uint32_t run = 0; run < kBlockRuns; ++run) best.tags[run] |= kind.tag_of(run);
    std::memcpy(wire, best.tags.data(), sizeof(Tags));
    each_plane(format_.bits, [&](auto plane) HWY_ATTR {
      plane.pack(best.codes, reinterpret_cast<uint32_t*>(wire + sizeof(Tags)));
    });
  }

  struct Decoded {
    float unit;  // the factor that the decoded values must still be multiplied by
    float size;  // the largest size_of_run() of the block's runs
  };

  Decoded decode(const std::byte* wire, Block& block) const {
    Tags tags;
    std::memcpy(tags.data(), wire, sizeof tags);
    Codes codes;
    each_plane(format_.bits, [&](auto plane) HWY_ATTR {
      plane.unpack(reinterpret_cast<const uint32_t*>(wire + sizeof(Tags)), codes);
    });
    BlockKind kind{0};
    for (uint32_t run = 0; run < kBlockRuns; ++run)
      kind.byte |= tags[run] >> BlockKind::kTagBit << run;

    std::array<Outlier, kBlockOutliers> outliers;
    if (kind.is_rotated()) {
      const float per_level = format_.per_level() / kRunValues;
      Cells steps = cells<rotated_run_of>(
          [&](size_t run) { return RotatedScale::value(tags[run]) * per_level; });
      for (uint32_t run = 0; run < kBlockRuns; ++run) {
        outliers[run / Outlier::kRuns].bits |= Outlier::part_in(tags[run], run);
      }
      for (size_t cell = 0; cell < steps.size(); ++cell) {
        const size_t run = rotated_run_of(cell);
        if (!outliers[run / Outlier::kRuns].exists() && (tags[run] & fine_tag_of(cell)) != 0)
          steps[cell] *= kFineStep;
      }
      integers_of(codes, steps, format_.levels, block);
      hadamard(block);
      apply_signs(block);
      for (const Outlier outlier : outliers) {
        if (outlier.exists()) block[outlier.place()] = outlier.value();
      }
    } else {
      const Cells steps = cells<plain_run_of>(
          [&](size_t run) { return PlainScale::value(tags[run]) * format_.per_level(); });
      if (format_.is_float) {
        Minifloat(format_.bits).decode(codes, steps, block);
      } else {
        integers_of(codes, steps, format_.levels, block);
      }
    }
    float size = 0;
    for (const uint16_t tag : tags)
      size = std::max(size, size_of_run(format_, kind, tag, outliers[0]));
    return {kind.unit(), size};
  }

 private:
  using Tags = std::array<uint16_t, kBlockRuns>;

  struct Encoding {
    Codes codes;
    Tags tags;
    float error = 0;
  };

  static uint32_t fine_tag_of(size_t cell) { return fine_tag(static_cast<int>(cell / kColumns)); }

  template <size_t (*kRunOf)(size_t), class Function>
  static HWY_INLINE Cells cells(Function of_run) {
    std::array<float, kBlockRuns> runs;
    for (size_t run = 0; run < kBlockRuns; ++run) runs[run] = of_run(run);
    Cells result;
#pragma GCC unroll 32
    for (size_t cell = 0; cell < result.size(); ++cell) result[cell] = runs[kRunOf(cell)];
    return result;
  }

  template <size_t (*kRunOf)(size_t)>
  static HWY_INLINE std::array<float, kBlockRuns> sums_by_run(const Cells& parts) {
    std::array<float, kBlockRuns> sums{};
#pragma GCC unroll 32
    for (size_t cell = 0; cell < parts.size(); ++cell) sums[kRunOf(cell)] += parts[cell];
    return sums;
  }

  void encode_plain(const Block& block, Encoding& to) const {
    const auto extremes = extremes_of(block).by_run<plain_run_of>();
    for (size_t run = 0; run < kBlockRuns; ++run) to.tags[run] = format_.plain_scale(extremes[run]);
    const Cells factors = cells<plain_run_of>(
        [&](size_t run) { return format_.levels / PlainScale::value(to.tags[run]); });
    if (format_.is_float) return Minifloat(format_.bits).encode(block, factors, to.codes);
    const auto errors =
        sums_by_run<plain_run_of>(round_to_integers(block, factors, format_.levels, to.codes));
    for (size_t run = 0; run < kBlockRuns; ++run)
      to.error += Format::plain_error(to.tags[run], errors[run]);
  }

  void encode_rotated(Block& block, const BlockShape& shape, Encoding& to) const {
    const auto outliers = take_outliers(block, shape.largest, shape.outlier_threshold());
    apply_signs(block);
    hadamard(block);
    const CellExtremes quarters = extremes_of(block);
    const auto extremes = quarters.by_run<rotated_run_of>();
    for (size_t run = 0; run < kBlockRuns; ++run)
      to.tags[run] = format_.rotated_scale(extremes[run]);
    Cells factors = cells<rotated_run_of>(
        [&](size_t run) { return format_.levels / RotatedScale::value(to.tags[run]); });
    for (size_t cell = 0; is_refined_ && cell < factors.size(); ++cell) {
      const size_t run = rotated_run_of(cell);
      if (outliers[run / Outlier::kRuns].exists() ||
          !format_.may_be_fine(quarters[cell], to.tags[run])) {
        continue;
      }
      factors[cell] /= kFineStep;
      to.tags[run] |= fine_tag_of(cell);
    }
    Cells cell_errors = round_to_integers(block, factors, format_.levels, to.codes);
    for (size_t cell = 0; is_refined_ && cell < cell_errors.size(); ++cell) {
      if ((to.tags[rotated_run_of(cell)] & fine_tag_of(cell)) != 0)
        cell_errors[cell] *= kFineStep * kFineStep;
    }
    const auto errors = sums_by_run<rotated_run_of>(cell_errors);
    for (uint32_t run = 0; run < kBlockRuns; ++run) {
      to.error += format_.rotation_error(extremes[run], to.tags[run], errors[run], shape.largest);
      to.tags[run] |= outliers[run / Outlier::kRuns].tag_of(run);
    }
  }

  // Replaces the outliers in `block` with zeros.
  static std::array<Outlier, kBlockOutliers> take_outliers(Block& block, float largest,
                                                           float threshold) {
    const Floats d;
    std::array<Outlier, kBlockOutliers> outliers;
    for (Outlier& outlier : outliers) {
      if (largest <= threshold) break;
      size_t place = 0;
      while (hn::AllTrue(d, hn::Lt(hn::Abs(hn::LoadU(d, &block[place])), hn::Set(d, largest)))) {
        place += hn::Lanes(d);
      }
      while (std::abs(block[place]) < largest) ++place;
      outlier = Outlier::at(place, std::exchange(block[place], 0));
      largest = bits_as<float>(largest_of(block));
    }
    return outliers;
  }

  Format format_;
  bool is_refined_;
  bool on_fast_link_;
};

}  // namespace qr::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
