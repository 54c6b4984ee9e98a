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

// Empty if the file lacks the .npy magic. Throws std::invalid_argument if the values are not
// little-endian and in C order; the message is written to follow the file's name.
std::optional<NpyHeader> read_npy_header(std::istream& file);

}  // namespace qr::bench
