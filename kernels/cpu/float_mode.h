// A scope in which this thread rounds to nearest and keeps subnormals, whatever the program set.
#pragma once

#include <cfenv>

namespace qr::cpu {

class DefaultFloatMode {
 public:
  DefaultFloatMode() {
    if (is_default_) return;
    fegetmode(&saved_);
    fesetmode(FE_DFL_MODE);
  }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;
  ~DefaultFloatMode() {
    if (!is_default_) fesetmode(&saved_);
  }

 private:
  // Setting the mode twice would be a large part of a short call.
  static bool is_default() {
#if defined(__x86_64__)
    constexpr unsigned kExceptionFlags = 0x3f;
    constexpr unsigned kDefaultMode = 0x1f80;
    return (__builtin_ia32_stmxcsr() & ~kExceptionFlags) == kDefaultMode;
#else
    return false;
#endif
  }

  const bool is_default_ = is_default();
  femode_t saved_{};
};

}  // namespace qr::cpu
