// q8, q6 and q4 on the CPU. A block on the wire is its 8 scales, then its codes. The codes form 32
// rows of 8, and each column is packed into `bits` words, so that vectors need no shuffles.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "kernels/cpu/arithmetic.h"
#include "kernels/scales.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/lossy.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/floats-inl.h"

HWY_BEFORE_NAMESPACE();
namespace qr::cpu::HWY_NAMESPACE {
namespace {

constexpr size_t kColumns = 8;
constexpr size_t kRows = kBlockValues / kColumns;
constexpr size_t kRunRows = kRunValues / kColumns;

using Floats = hn::CappedTag<float, kColumns>;
using Words = hn::RebindToUnsigned<Floats>;
using Block = std::array<float, kBlockValues>;
using RunFloats = std::array<float, kBlockRuns>;

// Moves the first `count` values of a block between memory and fp32.
template <class Float>
struct Convert {
  static void load(const std::byte* in, size_t count, Block& block) {
    const hn::ScalableTag<float> d;
    std::array<std::byte, kBlockValues * Float::kBytes> padded;
    if (count < kBlockValues) {
      padded = {};
      in = static_cast<std::byte*>(std::memcpy(padded.data(), in, count * Float::kBytes));
    }
    for (size_t i = 0; i < kBlockValues; i += hn::Lanes(d)) {
      hn::StoreU(Float::load(d, in + i * Float::kBytes), d, &block[i]);
    }
  }

  static void store(const Block& block, size_t count, std::byte* out) {
    const hn::ScalableTag<float> d;
    std::array<std::byte, kBlockValues * Float::kBytes> padded;
    std::byte* to = count < kBlockValues ? padded.data() : out;
    for (size_t i = 0; i < kBlockValues; i += hn::Lanes(d)) {
      Float::store(d, hn::LoadU(d, &block[i]), to + i * Float::kBytes);
    }
    if (to != out) std::memcpy(out, to, count * Float::kBytes);
  }
};

Extremes extremes_of(const Block& block, size_t run) {
  const Floats d;
  const Words du;
  const hn::RebindToSigned<Floats> di;
  auto as_signed = hn::Zero(di);
  auto as_unsigned = hn::Zero(du);
  for (size_t i = 0; i < kRunValues; i += hn::Lanes(d)) {
    const auto values = hn::LoadU(d, &block[run * kRunValues + i]);
    as_signed = hn::Max(as_signed, hn::BitCast(di, values));
    as_unsigned = hn::Max(as_unsigned, hn::BitCast(du, values));
  }
  return Extremes::from_maxima(hn::GetLane(hn::MaxOfLanes(di, as_signed)),
                               hn::GetLane(hn::MaxOfLanes(du, as_unsigned)));
}

template <int kBits>
struct Coder {
  using Scale = Scales<kBits>;

  struct Wire {
    std::array<uint16_t, kBlockRuns> scales;
    std::array<std::array<uint32_t, kColumns>, kBits> words;
  };
  static_assert(sizeof(Wire) * 8 == kBlockValues * kBits + kBlockValues / 2);

  static RunFloats steps_of(const Wire& wire) {
    uint32_t base = 0;
    for (size_t run = 0; run < kBlockRuns; ++run) {
      base |= uint32_t{Scale::base_bit(wire.scales[run])} << run;
    }
    RunFloats steps;
    for (size_t run = 0; run < kBlockRuns; ++run) steps[run] = Scale::step(wire.scales[run], base);
    return steps;
  }

  // Writes the scales, and returns each run's factor from value to code. Non-finite runs are
  // replaced by their codes.
  static RunFloats fit_scales(Block& block, Wire& wire) {
    std::array<Extremes, kBlockRuns> extremes;
    std::array<uint32_t, kBlockRuns> fits;
    for (size_t run = 0; run < kBlockRuns; ++run) {
      extremes[run] = extremes_of(block, run);
      fits[run] = Scale::fit(extremes[run]);
    }
    const uint32_t base = Scale::base_exponent(std::ranges::max(fits));
    RunFloats factors;
    for (size_t run = 0; run < kBlockRuns; ++run) {
      const uint16_t scale = Scale::pack(extremes[run], fits[run], base, static_cast<int>(run));
      wire.scales[run] = scale;
      factors[run] = extremes[run].finite() ? 1 / Scale::step(scale, base) : 1;
      if (extremes[run].finite()) continue;
      for (float& value : std::span(block).subspan(run * kRunValues, kRunValues)) {
        value = std::isinf(value) ? std::copysign(1.0F, value) : 0;
      }
    }
    return factors;
  }

  static void encode(Block& block, std::byte* to) {
    const Floats d;
    const Words du;
    Wire& wire = *reinterpret_cast<Wire*>(to);
    const RunFloats factors = fit_scales(block, wire);
    for (size_t column = 0; column < kColumns; column += hn::Lanes(d)) {
      auto word = hn::Zero(du);
#pragma GCC unroll 32
      for (size_t row = 0; row < kRows; ++row) {
        const auto biased =
            hn::MulAdd(hn::LoadU(d, &block[row * kColumns + column]),
                       hn::Set(d, factors[row / kRunRows]), hn::Set(d, Scale::kCodeBias));
        const auto code = hn::Sub(hn::BitCast(du, biased), hn::Set(du, Scale::kCodeBiasBits));
        const int shift = row * kBits % 32;
        word = hn::Or(word, hn::ShiftLeftSame(code, shift));
        if (shift + kBits < 32) continue;
        hn::StoreU(word, du, &wire.words[row * kBits / 32][column]);
        word = hn::ShiftRightSame(code, 32 - shift);
      }
    }
  }

  // block += unit * decoded values. Returns the steps.
  static RunFloats add(const std::byte* from, float unit, Block& block) {
    const Floats d;
    const Words du;
    const Wire& wire = *reinterpret_cast<const Wire*>(from);
    const RunFloats steps = steps_of(wire);
    for (size_t column = 0; column < kColumns; column += hn::Lanes(d)) {
#pragma GCC unroll 32
      for (size_t row = 0; row < kRows; ++row) {
        const size_t index = row * kBits / 32;
        const int shift = row * kBits % 32;
        auto bits = hn::ShiftRightSame(hn::LoadU(du, &wire.words[index][column]), shift);
        if (shift + kBits > 32) {
          const auto next = hn::LoadU(du, &wire.words[index + 1][column]);
          bits = hn::Or(bits, hn::ShiftLeftSame(next, 32 - shift));
        }
        const auto biased = hn::Or(hn::And(bits, hn::Set(du, (1U << kBits) - 1)),
                                   hn::Set(du, Scale::kCodeBiasBits));
        const auto code = hn::Sub(hn::BitCast(d, biased), hn::Set(d, Scale::kCodeBias));
        float* sum = &block[row * kColumns + column];
        const auto step = hn::Set(d, unit * steps[row / kRunRows]);
        hn::StoreU(hn::MulAdd(code, step, hn::LoadU(d, sum)), d, sum);
      }
    }
    return steps;
  }
};

// The steps of one type and one width. Behind pointers, each is compiled once and not nine times.
class BlockCodec {
 public:
  explicit BlockCodec(LossyFormat format)
      : value_bytes_(size_of(format.dtype)), largest_(largest_finite(format.dtype)) {
    if (format.dtype == Dtype::kF16) use_type<F16>();
    if (format.dtype == Dtype::kBf16) use_type<Bf16>();
    if (format.dtype == Dtype::kF32) use_type<F32>();
    if (format.codec == Codec::kQ8) use_width<8>();
    if (format.codec == Codec::kQ6) use_width<6>();
    if (format.codec == Codec::kQ4) use_width<4>();
  }

  // One block of a longer message.
  struct Position {
    size_t data;
    size_t wire;
    size_t count;
  };
  Position position(size_t first, size_t count) const {
    return {first * value_bytes_, first / kBlockValues * wire_bytes_,
            std::min<size_t>(kBlockValues, count - first)};
  }

  void encode(const std::byte* in, std::byte* wire, Position at) const {
    Block block;
    load_(in + at.data, at.count, block);
    encode_(block, wire + at.wire);
  }

  void decode(const std::byte* wire, std::byte* out, Position at) const {
    Block block{};
    const RunFloats steps = add_(wire + at.wire, 1, block);
    // The owner let through only finite values in range; rounding must not make them infinite.
    for (size_t run = 0; run < kBlockRuns; ++run) {
      if (std::isinf(steps[run]) || std::abs(steps[run]) * levels_ <= largest_) continue;
      for (float& value : std::span(block).subspan(run * kRunValues, kRunValues)) {
        value = std::clamp(value, -largest_, largest_);
      }
    }
    store_(block, at.count, out + at.data);
  }

  void reduce(const LossySum& job, Position at) const {
    const float unit = lossy_sum_unit(job.rule);
    Block sum{};
    RunFloats slack{};
    if (job.own != nullptr) {
      load_(job.own + at.data, at.count, sum);
      for (float& value : sum) value *= unit;
      for (size_t run = 0; run < kBlockRuns; ++run) slack[run] = magnitude(sum, run) / levels_;
    }
    for (const std::byte* wire : job.wires) {
      const RunFloats steps = add_(wire + at.wire, unit, sum);
      for (size_t run = 0; run < kBlockRuns; ++run) slack[run] += unit * std::abs(steps[run]);
    }
    for (size_t run = 0; run < kBlockRuns; ++run) finish(sum, run, slack[run], job.rule.saturate);

    if (job.sum_wire == nullptr) return store_(sum, at.count, job.out + at.data);
    encode_(sum, job.sum_wire + at.wire);
    decode(job.sum_wire, job.out, at);
  }

 private:
  template <class Float>
  void use_type() {
    load_ = &Convert<Float>::load;
    store_ = &Convert<Float>::store;
  }

  template <int kBits>
  void use_width() {
    encode_ = &Coder<kBits>::encode;
    add_ = &Coder<kBits>::add;
    wire_bytes_ = sizeof(typename Coder<kBits>::Wire);
    levels_ = Scales<kBits>::kLevels;
    bound_steps_ = Scales<kBits>::kBoundSteps;
  }

  static float magnitude(const Block& block, size_t run) {
    const Extremes extremes = extremes_of(block, run);
    return bits_as<float>(std::max(extremes.positive, extremes.negative));
  }

  void finish(Block& sum, size_t run, float steps, bool saturate) const {
    const auto values = std::span(sum).subspan(run * kRunValues).first<kRunValues>();
    if (magnitude(sum, run) <= 0.5F * largest_) {
      for (float& value : values) value *= 2;
      return;
    }
    for (float& value : values) {
      value = finish_lossy_sum(value, steps * bound_steps_, largest_, saturate);
    }
  }

  size_t value_bytes_;
  float largest_;
  size_t wire_bytes_ = 0;
  float levels_ = 0;
  float bound_steps_ = 0;
  void (*load_)(const std::byte*, size_t, Block&) = nullptr;
  void (*store_)(const Block&, size_t, std::byte*) = nullptr;
  void (*encode_)(Block&, std::byte*) = nullptr;
  RunFloats (*add_)(const std::byte*, float, Block&) = nullptr;
};

}  // namespace

void encode_blocks(LossyFormat format, const std::byte* in, std::byte* wire, size_t count) {
  const BlockCodec codec(format);
  for (size_t i = 0; i < count; i += kBlockValues) codec.encode(in, wire, codec.position(i, count));
}

void decode_blocks(LossyFormat format, const std::byte* wire, std::byte* out, size_t count) {
  const BlockCodec codec(format);
  for (size_t i = 0; i < count; i += kBlockValues)
    codec.decode(wire, out, codec.position(i, count));
}

void reduce_blocks(LossyFormat format, const LossySum& sum, size_t count) {
  const BlockCodec codec(format);
  for (size_t i = 0; i < count; i += kBlockValues) codec.reduce(sum, codec.position(i, count));
}

}  // namespace qr::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qr::cpu {

HWY_EXPORT(encode_blocks);
HWY_EXPORT(decode_blocks);
HWY_EXPORT(reduce_blocks);

void encode(LossyFormat format, const std::byte* in, std::byte* wire, size_t count) {
  HWY_DYNAMIC_DISPATCH(encode_blocks)(format, in, wire, count);
}

void decode(LossyFormat format, const std::byte* wire, std::byte* out, size_t count) {
  HWY_DYNAMIC_DISPATCH(decode_blocks)(format, wire, out, count);
}

void reduce_lossy(LossyFormat format, const LossySum& sum, size_t count) {
  HWY_DYNAMIC_DISPATCH(reduce_blocks)(format, sum, count);
}

}  // namespace qr::cpu
#endif
