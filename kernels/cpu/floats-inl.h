// Loads and stores that convert between the float types in memory and SIMD accumulators.
// Highway includes this once for each instruction set.
#if defined(QR_CPU_FLOATS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QR_CPU_FLOATS_INL_H
#undef QR_CPU_FLOATS_INL_H
#else
#define QR_CPU_FLOATS_INL_H
#endif

#include <hwy/highway.h>

#include <limits>

#include "kernels/codec/numbers.h"

HWY_BEFORE_NAMESPACE();
namespace qr::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class D>
HWY_INLINE auto load_halves(D, const std::byte* in) {
  return hn::PromoteTo(hn::RebindToUnsigned<D>(),
                       hn::LoadU(hn::Rebind<uint16_t, D>(), reinterpret_cast<const uint16_t*>(in)));
}

// Stores the low halves of `bits`, and the canonical NaN where `values` has a NaN.
template <class D, class V, class Bits>
HWY_INLINE void store_halves(D, V values, Bits bits, std::byte* out) {
  const hn::RebindToSigned<D> di;
  const hn::Rebind<uint16_t, D> d16;
  const auto canonical = hn::IfThenElse(hn::RebindMask(di, hn::IsNaN(values)), hn::Set(di, 0x7fff),
                                        hn::BitCast(di, bits));
  hn::StoreU(hn::DemoteTo(d16, canonical), d16, reinterpret_cast<uint16_t*>(out));
}

template <class T>
struct WideFloat {
  using Sum = T;
  static constexpr size_t kBytes = sizeof(T);
  static constexpr T kLargest = std::numeric_limits<T>::max();

  template <class D>
  static HWY_INLINE auto load(D d, const std::byte* in) {
    // For one lane, Highway's unaligned load dereferences the pointer as a T.
    if constexpr (hn::MaxLanes(D()) == 1) {
      T value;
      hwy::CopyBytes<kBytes>(in, &value);
      return hn::Set(d, value);
    } else {
      return hn::LoadU(d, reinterpret_cast<const T*>(in));
    }
  }
  template <class D, class V>
  static HWY_INLINE void store(D d, V values, std::byte* out) {
    const hn::RebindToSigned<D> di;
    const auto nan = hn::BitCast(d, hn::Set(di, std::numeric_limits<hwy::MakeSigned<T>>::max()));
    hn::StoreU(hn::IfThenElse(hn::IsNaN(values), nan, values), d, reinterpret_cast<T*>(out));
  }
};
using F32 = WideFloat<float>;
using F64 = WideFloat<double>;

// Highway's own bf16 conversion truncates.
struct Bf16 {
  using Sum = float;
  static constexpr size_t kBytes = 2;
  static constexpr float kLargest = largest_finite(Dtype::kBf16);

  template <class D>
  static HWY_INLINE auto load(D d, const std::byte* in) {
    return hn::BitCast(d, hn::ShiftLeft<16>(load_halves(d, in)));
  }
  template <class D, class V>
  static HWY_INLINE void store(D d, V values, std::byte* out) {
    const hn::RebindToUnsigned<D> du;
    const auto bits = hn::BitCast(du, values);
    const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(du, 1));
    const auto rounded = hn::Add(hn::Add(bits, hn::Set(du, 0x7fff)), odd);
    store_halves(d, values, hn::ShiftRight<16>(rounded), out);
  }
};

// Highway's f16 conversions keep infinities and round to nearest only where the hardware does them.
struct F16 {
  using Sum = float;
  static constexpr size_t kBytes = 2;
  static constexpr float kLargest = largest_finite(Dtype::kF16);

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  template <class D>
  static HWY_INLINE auto load(D d, const std::byte* in) {
    const hn::Rebind<uint16_t, D> d16;
    const auto halves = hn::LoadU(d16, reinterpret_cast<const uint16_t*>(in));
    return hn::PromoteTo(d, hn::BitCast(hn::Rebind<hwy::float16_t, D>(), halves));
  }
  template <class D, class V>
  static HWY_INLINE void store(D d, V values, std::byte* out) {
    const hn::Rebind<uint16_t, D> d16;
    // This NaN converts to f16's canonical NaN.
    const auto nan = hn::BitCast(d, hn::Set(hn::RebindToUnsigned<D>(), ~kSignBit));
    const auto halves = hn::DemoteTo(hn::Rebind<hwy::float16_t, D>(),
                                     hn::IfThenElse(hn::IsNaN(values), nan, values));
    hn::StoreU(hn::BitCast(d16, halves), d16, reinterpret_cast<uint16_t*>(out));
  }
#else
  template <class D>
  static HWY_INLINE auto load(D d, const std::byte* in) {
    const hn::RebindToUnsigned<D> du;
    const auto halves = load_halves(d, in);
    const auto sign = hn::ShiftLeft<16>(hn::And(halves, hn::Set(du, 0x8000)));
    const auto moved = hn::BitCast(d, hn::ShiftLeft<13>(hn::And(halves, hn::Set(du, 0x7fff))));
    const auto value = hn::Mul(moved, hn::Set(d, 0x1p112F));
    const auto top = hn::IfThenElseZero(hn::Gt(value, hn::Set(d, kLargest)),
                                        hn::BitCast(d, hn::Set(du, kInfinityBits)));
    return hn::Or(hn::Or(value, top), hn::BitCast(d, sign));
  }
  template <class D, class V>
  static HWY_INLINE void store(D d, V values, std::byte* out) {
    const hn::RebindToUnsigned<D> du;
    const auto magnitude = hn::Min(hn::Abs(values), hn::Set(d, 65536.0F));
    const auto bits = hn::BitCast(du, magnitude);
    const auto odd = hn::And(hn::ShiftRight<13>(bits), hn::Set(du, 1));
    const auto normal =
        hn::ShiftRight<13>(hn::Add(hn::Sub(bits, hn::Set(du, (112U << 23) - 0xfff)), odd));
    // Adding 0.5 rounds to an f16 subnormal: fp32's last bit is then worth the least one.
    const auto half = hn::Set(d, 0.5F);
    const auto subnormal =
        hn::Sub(hn::BitCast(du, hn::Add(magnitude, half)), hn::BitCast(du, half));
    const auto tiny = hn::RebindMask(du, hn::Lt(magnitude, hn::Set(d, 0x1p-14F)));
    const auto sign = hn::And(hn::ShiftRight<16>(hn::BitCast(du, values)), hn::Set(du, 0x8000));
    store_halves(d, values, hn::Or(sign, hn::IfThenElse(tiny, subnormal, normal)), out);
  }
#endif
};

// NaN stays NaN.
template <class D, class V>
HWY_INLINE V clamp_magnitude(D d, V values, hn::TFromD<D> largest) {
  const V limit = hn::Set(d, largest);
  return hn::IfThenElse(hn::Gt(hn::Abs(values), limit), hn::CopySignToAbs(limit, values), values);
}

}  // namespace qr::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
