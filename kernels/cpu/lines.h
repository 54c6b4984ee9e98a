// Hints that move a cache line before it is needed. They change no result.
#pragma once

#include <cstddef>

namespace qr::cpu {

// Prefetches into L2, which can have more misses outstanding than L1.
[[gnu::always_inline]] inline void fetch_to_read(const std::byte* line) {
  __builtin_prefetch(line, 0, 2);
}

// Prefetches for ownership, which invalidates the copies of the cores that last read the line.
[[gnu::always_inline]] inline void fetch_to_write(const std::byte* line) {
#if defined(__x86_64__)
  // Without -mprfchw, the compiler would turn __builtin_prefetch into a prefetch for reading.
  asm("prefetchw %0" : : "m"(*line));
#else
  __builtin_prefetch(line, 1);
#endif
}

// Moves a line that this core has written to the shared cache, where another finds it sooner.
[[gnu::always_inline]] inline void hand_over([[maybe_unused]] const std::byte* line) {
#if defined(__x86_64__)
  // Processors without the instruction run it as a no-op.
  asm("cldemote %0" : : "m"(*line));
#endif
}

}  // namespace qr::cpu
