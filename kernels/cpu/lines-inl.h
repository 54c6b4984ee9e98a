// Moving whole cache lines. Highway includes this once for each instruction set.
#if defined(QR_CPU_LINES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QR_CPU_LINES_INL_H
#undef QR_CPU_LINES_INL_H
#else
#define QR_CPU_LINES_INL_H
#endif

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include "kernels/cpu/lines.h"
#include "proto/shared/page.h"

HWY_BEFORE_NAMESPACE();
namespace qr::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// The software prefetch distance. Lines come from another core's cache or from memory, and the
// hardware prefetcher stops at every page boundary.
inline constexpr size_t kFetchAheadBytes = 2048;

HWY_INLINE size_t bytes_to_line(const std::byte* address) {
  return -reinterpret_cast<uintptr_t>(address) % kCacheLineBytes;
}

// With kStreamed, `to` must be aligned to a cache line.
template <bool kStreamed>
HWY_INLINE void copy_line(std::byte* to, const std::byte* from) {
  const hn::CappedTag<uint8_t, kCacheLineBytes> d;
  for (size_t at = 0; at < kCacheLineBytes; at += hn::Lanes(d)) {
    const auto bytes = hn::LoadU(d, reinterpret_cast<const uint8_t*>(from) + at);
    if constexpr (kStreamed) {
      hn::Stream(bytes, d, reinterpret_cast<uint8_t*>(to) + at);
    } else {
      hn::StoreU(bytes, d, reinterpret_cast<uint8_t*>(to) + at);
    }
  }
}

}  // namespace qr::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
