#include "client/tools/bench/npy.h"

#include <algorithm>
#include <sstream>

namespace qr::bench {
namespace {

constexpr size_t kMaxHeaderBytes = 10'000;  // NumPy's own limit

std::string read_text(std::istream& file, size_t size) {
  std::string text(size, '\0');
  file.read(text.data(), static_cast<std::streamsize>(size));
  return text;
}

// What the header's dictionary has between `before` and `after`.
std::string between(const std::string& header, const std::string& before, char after) {
  const size_t start = header.find(before);
  if (start == std::string::npos)
    throw std::invalid_argument("does not hold a plain array of numbers");
  const std::string rest = header.substr(start + before.size());
  return rest.substr(0, rest.find(after));
}

}  // namespace

std::optional<NpyHeader> read_npy_header(std::istream& file) {
  const std::string start = read_text(file, 8);
  if (start.starts_with("PK\3\4")) {
    throw std::invalid_argument("is an archive, as from numpy.savez or torch.save; use numpy.save");
  }
  if (!start.starts_with("\x93NUMPY")) return std::nullopt;
  uint32_t size = 0;
  file.read(reinterpret_cast<char*>(&size), start[6] == 1 ? 2 : 4);
  const std::string header = read_text(file, std::min<size_t>(size, kMaxHeaderBytes));
  if (!file || size > kMaxHeaderBytes) throw std::invalid_argument("has a damaged .npy header");

  const std::string type = between(header, "'descr': '", '\'');
  if (type.empty() || type[0] == '>') throw std::invalid_argument("is not little-endian");
  if (between(header, "'fortran_order': ", ',') != "False") {
    throw std::invalid_argument("is in Fortran order; save numpy.ascontiguousarray of it");
  }
  std::istringstream shape(between(header, "'shape': (", ')'));
  size_t count = 1;
  for (size_t extent = 0; shape >> extent; shape.ignore()) count *= extent;
  return NpyHeader{type.substr(1), count, static_cast<size_t>(file.tellg())};
}

}  // namespace qr::bench
