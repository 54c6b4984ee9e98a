#include "tests/bench/input_files.h"

#include <fmt/format.h>

#include <filesystem>
#include <fstream>

#include "proto/names.h"
#include "tests/support/jury.h"

namespace qr::bench {
namespace {

std::string file_of(const Options& options, int rank) {
  constexpr std::string_view kField = "{rank}";
  if (std::ssize(options.inputs) == test::mpi_world() &&
      options.inputs[rank].find(kField) == std::string::npos) {
    return options.inputs[rank];
  }
  std::string path = options.inputs[0];
  const size_t at = path.find(kField);
  if (options.inputs.size() != 1 || at == std::string::npos) {
    throw std::invalid_argument(
        fmt::format("--input names {} files for {} ranks; name one for each, or one with {} in it",
                    options.inputs.size(), test::mpi_world(), kField));
  }
  return path.replace(at, kField.size(), std::to_string(rank));
}

size_t count_values(const std::string& path, qr_dtype dtype) {
  std::error_code problem;
  const size_t size = std::filesystem::file_size(path, problem);
  if (problem || !std::ifstream(path)) {
    throw std::invalid_argument(fmt::format("cannot read {}: {}", in_quotes(path),
                                            problem ? problem.message() : "permission denied"));
  }
  if (size == 0 || size % test::value_bytes(dtype) != 0) {
    throw std::invalid_argument(fmt::format("{} has {} bytes, which is not one or more {} values",
                                            in_quotes(path), size,
                                            name(static_cast<Dtype>(dtype))));
  }
  return size / test::value_bytes(dtype);
}

}  // namespace

test::Array read_input(const Options& options) {
  // Every rank looks at every file, and so comes to the same conclusion.
  const size_t count = count_values(file_of(options, 0), options.dtype);
  for (int rank = 1; rank < test::mpi_world(); ++rank) {
    const size_t other = count_values(file_of(options, rank), options.dtype);
    if (other == count) continue;
    throw std::invalid_argument(fmt::format("{} has {} values, but {} has {}",
                                            in_quotes(file_of(options, 0)), count,
                                            in_quotes(file_of(options, rank)), other));
  }

  test::Array values(options.dtype, count);
  std::ifstream file(file_of(options, test::mpi_rank()), std::ios::binary);
  file.exceptions(std::ios::failbit);
  file.read(reinterpret_cast<char*>(values.data()),
            static_cast<std::streamsize>(values.size_bytes()));
  return values;
}

}  // namespace qr::bench
