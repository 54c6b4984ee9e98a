#include <cstring>

#include "kernels/cpu/arithmetic.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/copy.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/lines-inl.h"

HWY_BEFORE_NAMESPACE();
namespace qr::cpu::HWY_NAMESPACE {
namespace {

// `to` and `from` overlap only in a forged request, which may get wrong bytes but must not cause
// undefined behaviour.
template <bool kStreamed>
void copy_with(std::byte* to, const std::byte* from, size_t size_bytes, Reads reads) {
  const auto fetch = [&](size_t at) {
    reads == Reads::kTaken ? fetch_to_write(from + at) : fetch_to_read(from + at);
    if (!kStreamed) fetch_to_write(to + at);
  };
  size_t at = bytes_to_line(to);
  std::memmove(to, from, at);
  for (size_t ahead = at; ahead < kFetchAheadBytes; ahead += kCacheLineBytes) {
    fetch(ahead);
  }
  for (; at + kCacheLineBytes <= size_bytes; at += kCacheLineBytes) {
    // Do not prefetch past the end: another rank may be writing the staging slot that lies there.
    if (at + kFetchAheadBytes < size_bytes) fetch(at + kFetchAheadBytes);
    copy_line<kStreamed>(to + at, from + at);
  }
  std::memmove(to + at, from + at, size_bytes - at);
  if (kStreamed) hwy::FlushStream();
}

}  // namespace

void copy_lines(std::byte* to, const std::byte* from, size_t size_bytes, Writes writes,
                Reads reads) {
  (writes == Writes::kStreamed ? copy_with<true> : copy_with<false>)(to, from, size_bytes, reads);
}

}  // namespace qr::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qr::cpu {

HWY_EXPORT(copy_lines);

void copy(std::byte* to, const std::byte* from, size_t size_bytes, Writes writes, Reads reads) {
  if (size_bytes > HWY_STATIC_DISPATCH(kFetchAheadBytes)) {
    HWY_DYNAMIC_DISPATCH(copy_lines)(to, from, size_bytes, writes, reads);
  } else if (size_bytes != 0) {
    std::memmove(to, from, size_bytes);
  }
}

}  // namespace qr::cpu
#endif
