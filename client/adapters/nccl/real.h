// The real NCCL or RCCL.
#pragma once

#include "client/adapters/nccl/abi.h"

namespace qr::nccl {

// glibc's dlsym, which the drop-in's own dlsym hides.
using Dlsym = void* (*)(void*, const char*) noexcept;
Dlsym system_dlsym() noexcept;

// Null if the library, or this function of it, is missing.
void* find_real(const char* name);

// NCCL and RCCL spell it differently.
void* real_all_to_all();

// NCCL calls some of its own exported functions, and those calls arrive here too.
inline thread_local int depth_in_real = 0;
inline bool is_from_real() { return depth_in_real != 0; }

template <class Answer = Code, class... Arguments>
Answer call_real(void* function, Answer if_missing, Arguments... arguments) {
  if (function == nullptr) return if_missing;
  ++depth_in_real;
  const Answer answer = reinterpret_cast<Answer (*)(Arguments...)>(function)(arguments...);
  --depth_in_real;
  return answer;
}

}  // namespace qr::nccl

#define QR_FIND_REAL(name)                                 \
  [] {                                                     \
    static void* const found = qr::nccl::find_real(#name); \
    return found;                                          \
  }()

#define QR_REAL(name, ...) \
  qr::nccl::call_real(QR_FIND_REAL(name), qr::nccl::Code::kSystemError __VA_OPT__(, ) __VA_ARGS__)
