// Moving whole cache lines. Highway includes this once for each instruction set.
#if defined(QR_CPU_LINES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QR_CPU_LINES_INL_H
#undef QR_CPU_LINES_INL_H
#else
#define QR_CPU_LINES_INL_H
#endif

#include <hwy/cache_control.h>
#include <hwy/highway.h>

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

// Prefetches into L2, which can have more misses outstanding than L1.
HWY_INLINE void fetch_to_read(const std::byte* line) { __builtin_prefetch(line, 0, 2); }

// Prefetches for ownership, which invalidates the copies of the cores that last read the line.
HWY_INLINE void fetch_to_write(const std::byte* line) {
#if HWY_ARCH_X86
  // Without -mprfchw, the compiler would turn __builtin_prefetch into a prefetch for reading.
  asm("prefetchw %0" : : "m"(*line));
#else
  __builtin_prefetch(line, 1);
#endif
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
