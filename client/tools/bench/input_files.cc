#include "client/tools/bench/input_files.h"

#include <fmt/format.h>

#include <filesystem>
#include <fstream>
#include <map>

#include "client/tools/bench/jury.h"
#include "client/tools/bench/npy.h"
#include "proto/wire/names.h"

namespace qr::bench {
namespace {

std::string file_of(const Options& options, int rank) {
  constexpr std::string_view kField = "{rank}";
  if (std::ssize(options.inputs) == mpi_world() &&
      options.inputs[rank].find(kField) == std::string::npos) {
    return options.inputs[rank];
  }
  std::string path = options.inputs[0];
  const size_t at = path.find(kField);
  if (options.inputs.size() != 1 || at == std::string::npos) {
    throw std::invalid_argument(
        fmt::format("--input names {} files for {} ranks; name one for each, or one with {} in it",
                    options.inputs.size(), mpi_world(), kField));
  }
  return path.replace(at, kField.size(), std::to_string(rank));
}

struct Contents {
  qr_dtype dtype;
  size_t count;
  size_t offset;
};

// NumPy has no bf16: it is saved as two opaque bytes, or viewed as 16-bit integers.
qr_dtype dtype_of(const std::string& type) {
  const std::map<std::string, qr_dtype> types{
      {"f2", QR_F16}, {"V2", QR_BF16}, {"i2", QR_BF16}, {"u2", QR_BF16}, {"f4", QR_F32},
      {"f8", QR_F64}, {"i1", QR_I8},   {"u1", QR_U8},   {"i4", QR_I32},  {"i8", QR_I64}};
  if (types.contains(type)) return types.at(type);
  throw std::invalid_argument("has NumPy type " + in_quotes(type) + ", which qreduce lacks");
}

Contents contents_of(const std::string& path, qr_dtype raw_type) {
  std::error_code problem;
  const size_t size = std::filesystem::file_size(path, problem);
  std::ifstream file(path, std::ios::binary);
  if (problem || !file) {
    throw std::invalid_argument(fmt::format("cannot read {}: {}", in_quotes(path),
                                            problem ? problem.message() : "permission denied"));
  }
  try {
    const std::optional<NpyHeader> header = read_npy_header(file);
    if (!header && path.ends_with(".npy")) throw std::invalid_argument("has no .npy header");
    const Contents contents =
        header ? Contents{dtype_of(header->type), header->count, header->data_offset}
               : Contents{raw_type, size / value_bytes(raw_type), 0};
    const size_t data_bytes = size - contents.offset;
    const size_t width = value_bytes(contents.dtype);
    if (contents.count > 0 && data_bytes % width == 0 && data_bytes / width == contents.count)
      return contents;
    throw std::invalid_argument(
        fmt::format("has {} bytes of data, which is not {} {} values", data_bytes,
                    header && contents.count > 0 ? std::to_string(contents.count) : "one or more",
                    name(static_cast<Dtype>(contents.dtype))));
  } catch (const std::invalid_argument& fault) {
    throw std::invalid_argument(in_quotes(path) + " " + fault.what());
  }
}

}  // namespace

Array read_input(Options& options) {
  // Every rank checks every file, so that all ranks reach the same result.
  const Contents first = contents_of(file_of(options, 0), options.dtype);
  for (int rank = 1; rank < mpi_world(); ++rank) {
    const Contents other = contents_of(file_of(options, rank), options.dtype);
    if (other.count == first.count && other.dtype == first.dtype) continue;
    throw std::invalid_argument(fmt::format(
        "{} has {} {} values, but {} has {} {}", in_quotes(file_of(options, 0)), first.count,
        name(static_cast<Dtype>(first.dtype)), in_quotes(file_of(options, rank)), other.count,
        name(static_cast<Dtype>(other.dtype))));
  }

  const std::string path = file_of(options, mpi_rank());
  Array values(first.dtype, first.count);
  std::ifstream file(path, std::ios::binary);
  file.exceptions(std::ios::failbit);
  file.seekg(static_cast<std::streamoff>(contents_of(path, options.dtype).offset));
  file.read(reinterpret_cast<char*>(values.data()),
            static_cast<std::streamsize>(values.size_bytes()));

  // Convert f64 to f32: it is NumPy's default, but no lossy codec supports it.
  if (!options.dtype_is_given) options.dtype = first.dtype == QR_F64 ? QR_F32 : first.dtype;
  if (options.dtype == first.dtype) return values;
  Array converted(options.dtype, first.count);
  for (size_t i = 0; i < first.count; ++i) converted.set(i, values.get(i));
  return converted;
}

}  // namespace qr::bench
