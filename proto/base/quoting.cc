#include "proto/base/quoting.h"

#include <fmt/format.h>

namespace qr {

std::string in_quotes(std::string_view text) { return fmt::format("{:?}", text); }

std::string printable(std::string_view text) {
  const std::string escaped = in_quotes(text);
  return escaped.substr(1, escaped.size() - 2);
}

}  // namespace qr
