#include "tests/system/stage.h"

#include <mpi.h>

#include <algorithm>

namespace qr::test {
namespace {

constexpr size_t kGuardBytes = 256;
constexpr std::byte kGuard{0xa5};

Array guarded(const Array& values) {
  Array bytes = blank(QR_U8, values.size_bytes() + 2 * kGuardBytes);
  std::copy_n(values.data(), values.size_bytes(), bytes.data() + kGuardBytes);
  return bytes;
}

}  // namespace

Array Placed::read() const {
  Array values(dtype, count);
  const Array found =
      shared_platform()->read(data - kGuardBytes, QR_U8, values.size_bytes() + 2 * kGuardBytes);
  std::copy_n(found.data() + kGuardBytes, values.size_bytes(), values.data());
  EXPECT_TRUE(found == guarded(values)) << "it wrote outside the output";
  return values;
}

Stage::Stage(qreduce::Communicator comm, size_t size_bytes)
    : comm_(std::move(comm)),
      stream_(shared_platform()->make_stream()),
      size_bytes_(size_bytes + 64 * kGuardBytes),
      plain_(shared_platform()->allocate(size_bytes_)),
      buffers_{comm_.allocate(size_bytes_), comm_.allocate(size_bytes_)} {}

Placed Stage::put(const Array& values, size_t skew, Home home) {
  const Array bytes = guarded(values);
  const size_t offset = used_ + skew * value_bytes(values.dtype());
  used_ = (offset + bytes.count()) / kGuardBytes * kGuardBytes + kGuardBytes;
  if (used_ > size_bytes_) throw std::length_error("the stage is too small for this test");
  std::byte* const start =
      offset + (home == Home::kPlain ? plain_.get()
                                     : buffers_[static_cast<size_t>(home) - 1].data<std::byte>());
  shared_platform()->write(start, bytes);
  return {start + kGuardBytes, values.dtype(), values.count()};
}

void Stage::run(const qr_call& call) {
  used_ = 0;
  comm_.submit(call, stream());
  shared_platform()->synchronize();
  comm_.throw_if_failed();
}

std::vector<Array> inputs_of_all(qr_dtype dtype, size_t count, uint64_t seed, Kind kind) {
  std::vector<Array> inputs(mpi_world());
  for (size_t rank = 0; rank < inputs.size(); ++rank) {
    inputs[rank] = rank == static_cast<size_t>(mpi_rank())
                       ? make_input(dtype, count, seed * 64 + rank, kind)
                       : Array(dtype, count);
  }
  for (size_t rank = 0; rank < inputs.size(); ++rank) {
    MPI_Bcast(inputs[rank].data(), static_cast<int>(inputs[rank].size_bytes()), MPI_BYTE,
              static_cast<int>(rank), MPI_COMM_WORLD);
  }
  return inputs;
}

std::vector<Array> slices_of(const std::vector<Array>& arrays, size_t first, size_t count) {
  std::vector<Array> slices(arrays.size());
  std::ranges::transform(arrays, slices.begin(),
                         [&](const Array& array) { return array.slice(first, count); });
  return slices;
}

Array blank(qr_dtype dtype, size_t count) {
  Array values(dtype, count);
  std::fill_n(values.data(), values.size_bytes(), kGuard);
  return values;
}

bool is_same_on_all_ranks(const Array& values) {
  Array first = values;
  MPI_Bcast(first.data(), static_cast<int>(first.size_bytes()), MPI_BYTE, 0, MPI_COMM_WORLD);
  return first == values;
}

}  // namespace qr::test
