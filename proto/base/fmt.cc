// Compiles fmt, once. Distributions have it as a header, which takes seconds in each file, and as a
// shared library, which would load the system's libstdc++ into a rank.
#include <fmt/format-inl.h>

// The linker is told to find this, and so takes this file even if libfmt comes first in its list.
// That would call the older fmt in Debian's libspdlog, which escapes invalid UTF-8 wrongly.
extern "C" void keep_own_fmt() {}

// Other files see only the declarations of these.
namespace fmt::detail {

template dragonbox::decimal_fp<float> dragonbox::to_decimal(float) noexcept;
template dragonbox::decimal_fp<double> dragonbox::to_decimal(double) noexcept;
template thousands_sep_result<char> thousands_sep_impl<char>(locale_ref);
template char decimal_point_impl<char>(locale_ref);
#if FMT_VERSION >= 100000 && FMT_VERSION < 110100
template void vformat_to(buffer<char>&, string_view, vformat_args<char>::type, locale_ref);
#endif

}  // namespace fmt::detail
