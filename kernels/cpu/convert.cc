#include <array>
#include <cstring>

#include "kernels/cpu/arithmetic.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/convert.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/floats-inl.h"

HWY_BEFORE_NAMESPACE();
namespace qr::cpu::HWY_NAMESPACE {
namespace {

template <class From, class To>
void convert_values(const std::byte* in, std::byte* out, size_t count) {
  constexpr size_t kMostLanes = 16;
  const hn::CappedTag<float, kMostLanes> d;
  size_t i = 0;
  for (; i + hn::Lanes(d) <= count; i += hn::Lanes(d)) {
    To::store(d, From::load(d, in + i * From::kBytes), out + i * To::kBytes);
  }
  if (i == count) return;
  std::array<std::byte, kMostLanes * sizeof(float)> rest{};
  std::memcpy(rest.data(), in + i * From::kBytes, (count - i) * From::kBytes);
  To::store(d, From::load(d, rest.data()), rest.data());
  std::memcpy(out + i * To::kBytes, rest.data(), (count - i) * To::kBytes);
}

}  // namespace

void convert_vectors(Dtype from, const std::byte* in, Dtype to, std::byte* out, size_t count) {
  if (from == Dtype::kF16) return convert_values<F16, F32>(in, out, count);
  if (from == Dtype::kBf16) return convert_values<Bf16, F32>(in, out, count);
  if (to == Dtype::kF16) return convert_values<F32, F16>(in, out, count);
  if (to == Dtype::kBf16) return convert_values<F32, Bf16>(in, out, count);
  convert_values<F32, F32>(in, out, count);
}

}  // namespace qr::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qr::cpu {

HWY_EXPORT(convert_vectors);

void widen(Dtype dtype, const std::byte* in, std::span<float> out) {
  HWY_DYNAMIC_DISPATCH(convert_vectors)
  (dtype, in, Dtype::kF32, reinterpret_cast<std::byte*>(out.data()), out.size());
}

void narrow(Dtype dtype, std::span<const float> in, std::byte* out) {
  HWY_DYNAMIC_DISPATCH(convert_vectors)
  (Dtype::kF32, std::as_bytes(in).data(), dtype, out, in.size());
}

}  // namespace qr::cpu
#endif
