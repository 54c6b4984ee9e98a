#pragma once

#include <hwy/targets.h>

#include <cstdint>

namespace qr::cpu {

// The Highway targets that this CPU can run. On other CPUs than x86, only the build's own target.
inline int64_t supported_targets() {
  int64_t targets = HWY_STATIC_TARGET;
#if HWY_ARCH_X86_64
  if (__builtin_cpu_supports("ssse3")) targets |= HWY_SSSE3;
  if (!__builtin_cpu_supports("aes") || !__builtin_cpu_supports("pclmul")) return targets;
  if (__builtin_cpu_supports("sse4.2")) targets |= HWY_SSE4;
  if (__builtin_cpu_supports("x86-64-v3")) targets |= HWY_AVX2;
  if (__builtin_cpu_supports("x86-64-v4")) targets |= HWY_AVX3;
#endif
  return targets;
}

}  // namespace qr::cpu
