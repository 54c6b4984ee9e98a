#pragma once

#include <string>
#include <string_view>

namespace qr {

// Users' text in quotes, with control characters and bad UTF-8 escaped so that it stays text.
std::string in_quotes(std::string_view text);

// The same escapes without the quotes.
std::string printable(std::string_view text);

}  // namespace qr
