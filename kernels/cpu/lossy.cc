// The lossy codecs on the CPU, block by block.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "kernels/codec/column_scales.h"
#include "kernels/cpu/arithmetic.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/lossy.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/coder-inl.h"

HWY_BEFORE_NAMESPACE();
namespace qr::cpu::HWY_NAMESPACE {
namespace {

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

class BlockCodec {
 public:
  explicit BlockCodec(const LossyFormat& format)
      : format_(format),
        coder_(format.codec, format.is_refined, format.on_fast_link),
        value_bytes_(size_of(format.dtype)),
        largest_(largest_finite(format.dtype)) {
    if (format.dtype == Dtype::kF16) use_type<F16>();
    if (format.dtype == Dtype::kBf16) use_type<Bf16>();
    if (format.dtype == Dtype::kF32) use_type<F32>();
  }

  // One block of a message: its byte offsets in the data and on the wire, and its number of values.
  struct Position {
    size_t data;
    size_t wire;
    size_t count;
    const float* scales;  // of its values, or null
  };
  Position position(size_t first, size_t count) const {
    const std::span<const float> scales = format_.scales;
    return {first * value_bytes_, first / kBlockValues * coder_.wire_bytes(),
            std::min<size_t>(kBlockValues, count - first),
            scales.empty() ? nullptr : &scales[(format_.first_column + first) % scales.size()]};
  }

  void encode(const std::byte* in, std::byte* wire, Position at) const {
    Block block;
    load(in, at, block);
    send(block, wire, at, 1);
  }

  void decode(const std::byte* wire, std::byte* out, Position at) const {
    Block block;
    const float unit = coder_.decode(wire + at.wire, block).unit;
    // Adding +0 turns the product of code 0 and a negative scale into +0.
    for (float& value : block) value = value * unit + 0.0F;
    // The sender encoded only finite values in range, and quantization must not make them infinite.
    if (unit > largest_ / kBlockCeiling && !std::isinf(unit)) {
      for (float& value : block) value = std::clamp(value, -largest_, largest_);
    }
    store(block, at, out);
  }

  void reduce(const LossySum& job, Position at) const {
    const float unit = lossy_sum_unit(job.rule);
    Block sum{};
    float sizes = 0;
    if (job.own != nullptr) {
      load(job.own, at, sum);
      for (float& value : sum) value *= unit;
      sizes = bits_as<float>(largest_of(sum));
    }
    for (const std::byte* wire : job.wires) {
      Block block;
      const Coder::Decoded decoded = coder_.decode(wire + at.wire, block);
      const float weight = unit * decoded.unit;
      for (size_t i = 0; i < kBlockValues; ++i) sum[i] += block[i] * weight;
      sizes += decoded.size * weight;
    }
    finish(sum, sizes * coder_.format().bound, job.rule.saturate, at.scales);

    if (job.sum_wire != nullptr) {
      send(sum, job.sum_wire, at, carry_per_lost_sum(job.rule));
      return decode(job.sum_wire, job.out, at);
    }
    store(sum, at, job.out);
    // The rank's own values went into the sum whole.
    if (job.own != nullptr && format_.carry != nullptr)
      std::memset(format_.carry + at.data, 0, at.count * value_bytes_);
  }

 private:
  template <class Float>
  void use_type() {
    load_ = &Convert<Float>::load;
    store_ = &Convert<Float>::store;
  }

  void load(const std::byte* in, Position at, Block& block) const {
    load_(in + at.data, at.count, block);
    if (format_.carry != nullptr) {
      Block carry;
      load_(format_.carry + at.data, at.count, carry);
      for (size_t i = 0; i < kBlockValues; ++i) block[i] = with_carry(block[i], carry[i], largest_);
    }
    if (at.scales == nullptr) return;
    for (size_t i = 0; i < kBlockValues; ++i) block[i] /= at.scales[i];
  }

  void store(Block& block, Position at, std::byte* out) const {
    if (at.scales != nullptr) {
      for (size_t i = 0; i < kBlockValues; ++i)
        block[i] = unscaled(block[i], at.scales[i], largest_);
    }
    store_(block, at.count, out + at.data);
  }

  // Encodes the block, and keeps `weight` times what that loses as the carry.
  void send(Block& block, std::byte* wire, Position at, float weight) const {
    if (format_.carry == nullptr) return coder_.encode(block, wire + at.wire);
    Block lost = block;
    coder_.encode(block, wire + at.wire);
    const float unit = coder_.decode(wire + at.wire, block).unit;
    for (size_t i = 0; i < kBlockValues; ++i) {
      const float scale = at.scales != nullptr ? at.scales[i] : 1;
      lost[i] = as_carry((lost[i] - block[i] * unit) * scale * weight, largest_);
    }
    store_(lost, at.count, format_.carry + at.data);
  }

  void finish(Block& sum, float slack, bool saturate, const float* scales) const {
    if (bits_as<float>(largest_of(sum)) <= 0.5F * largest_ / (scales ? kLargestScale : 1)) {
      for (float& value : sum) value *= 2;
      return;
    }
    for (size_t i = 0; i < kBlockValues; ++i)
      sum[i] = finish_lossy_sum(sum[i], slack, largest_, saturate, scales ? 1 / scales[i] : 1);
  }

  LossyFormat format_;
  Coder coder_;
  size_t value_bytes_;
  float largest_;
  void (*load_)(const std::byte*, size_t, Block&) = nullptr;
  void (*store_)(const Block&, size_t, std::byte*) = nullptr;
};

}  // namespace

void encode_blocks(const LossyFormat& format, const std::byte* in, std::byte* wire, size_t count) {
  const BlockCodec codec(format);
  for (size_t i = 0; i < count; i += kBlockValues) codec.encode(in, wire, codec.position(i, count));
}

void decode_blocks(const LossyFormat& format, const std::byte* wire, std::byte* out, size_t count) {
  const BlockCodec codec(format);
  for (size_t i = 0; i < count; i += kBlockValues)
    codec.decode(wire, out, codec.position(i, count));
}

void reduce_blocks(const LossyFormat& format, const LossySum& sum, size_t count) {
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

void encode(const LossyFormat& format, const std::byte* in, std::byte* wire, size_t count) {
  HWY_DYNAMIC_DISPATCH(encode_blocks)(format, in, wire, count);
}

void decode(const LossyFormat& format, const std::byte* wire, std::byte* out, size_t count) {
  HWY_DYNAMIC_DISPATCH(decode_blocks)(format, wire, out, count);
}

void reduce_lossy(const LossyFormat& format, const LossySum& sum, size_t count) {
  HWY_DYNAMIC_DISPATCH(reduce_blocks)(format, sum, count);
}

}  // namespace qr::cpu
#endif
