#include "tests/reference/quickreduce.h"

#include <algorithm>
#include <cmath>

namespace qr::test {
namespace {

float half(float value) { return from_f16(to_f16(std::clamp(value, -65504.0F, 65504.0F))); }

// Of each 64 values, the even ones share a signed fp16 scale, and so do the odd ones.
void quantize(std::vector<float>& values, int bits) {
  const auto levels = static_cast<float>(1 << (bits - 1));
  for (size_t group = 0; group < values.size() / 32; ++group) {
    float* const first = &values[group / 2 * 64 + group % 2];
    float high = first[0];
    float low = first[0];
    for (size_t i = 0; i < 64; i += 2) {
      high = std::max(high, first[i]);
      low = std::min(low, first[i]);
    }
    const float scale = half(-(std::abs(high) > std::abs(low) ? high : low) / levels);
    const float inverse = half(1 / half(scale + 0x1p-24F));
    for (size_t i = 0; i < 64; i += 2) {
      first[i] = half(std::rint(std::clamp(half(first[i] * inverse), -levels, levels - 1)) * scale);
    }
  }
}

}  // namespace

Array quickreduce_sum(std::span<const Array> inputs, int bits) {
  Array out(QR_F32, inputs[0].count());
  std::vector<float> total((out.count() + 63) / 64 * 64);
  for (const Array& input : inputs) {
    std::vector<float> sent(total.size());
    for (size_t i = 0; i < out.count(); ++i) sent[i] = half(static_cast<float>(input.get(i)));
    quantize(sent, bits);
    for (size_t i = 0; i < total.size(); ++i) total[i] = half(total[i] + sent[i]);
  }
  quantize(total, bits);
  for (size_t i = 0; i < out.count(); ++i) out.set(i, total[i]);
  return out;
}

}  // namespace qr::test
