// The header of NumPy's .npy files, versions 1 to 3.
#pragma once

#include <istream>
#include <optional>
#include <string>

namespace qr::bench {

struct NpyHeader {
  std::string type;  // "f4", without its byte order
  size_t count;
  size_t data_offset;
};

// Nothing if the file does not start as such a file does. Throws std::invalid_argument, with words
// that follow the file's name, if its values are not little-endian and in C order.
std::optional<NpyHeader> read_npy_header(std::istream& file);

}  // namespace qr::bench
