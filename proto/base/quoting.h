#pragma once

#include <string>
#include <string_view>

namespace qr {

// Quotes user-supplied text, escaping control characters and invalid UTF-8.
std::string in_quotes(std::string_view text);

// The same escapes without the quotes.
std::string printable(std::string_view text);

}  // namespace qr
