// Text in the fixed-size fields of shared structs.
#pragma once

#include <algorithm>
#include <cstring>
#include <string>
#include <string_view>

namespace qr {

// Cuts the text short if it does not fit.
template <size_t N>
void write_text(char (&field)[N], std::string_view text) {
  std::fill(field + text.copy(field, N), field + N, '\0');
}

// The field needs no terminator, so another process cannot make us read past it.
template <size_t N>
std::string read_text(const char (&field)[N]) {
  return {field, strnlen(field, N)};
}

}  // namespace qr
