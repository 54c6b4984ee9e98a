#include "kernels/cpu/reducer.h"

#include <cstring>

#include "kernels/cpu/lines.h"
#include "proto/shared/page.h"

namespace qr::cpu {

// The result grows in a buffer of its own, since an output may be one of the sources.
void Reducer::combine(Sources sources, const Targets& targets, size_t size_bytes) const {
  alignas(kCacheLineBytes) std::array<std::byte, 8 * kKiB> result;
  for (size_t at = 0; at < size_bytes; at += result.size()) {
    const size_t size = std::min(result.size(), size_bytes - at);
    std::memcpy(result.data(), sources[0] + at, size);
    for (const std::byte* const source : sources.subspan(1)) {
      // The combiner does not prefetch, and these lines are in other cores' caches.
      for (size_t line = 0; line < size; line += kCacheLineBytes) fetch_to_read(source + at + line);
      combiner_->combine(source + at, result.data(), size / combiner_->item_bytes,
                         combiner_->context);
    }
    for (std::byte* const slot : targets.slots) cpu::copy(slot + at, result.data(), size);
    for (std::byte* const output : targets.outputs)
      cpu::copy(output + at, result.data(), size, targets.writes);
  }
}

}  // namespace qr::cpu
