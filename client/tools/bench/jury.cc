#include "client/tools/bench/jury.h"

#include <mpi.h>

#include <algorithm>
#include <array>

namespace qr::bench {

std::vector<Array> exchange_slices(const Array& own, size_t unit) {
  const auto world = static_cast<size_t>(mpi_world());
  const size_t each = (own.count() / unit / world + 1) * unit;
  const auto start = [&](size_t rank) { return std::min(own.count(), rank * each); };
  const auto count = [&](size_t rank) { return start(rank + 1) - start(rank); };
  const size_t bytes = value_bytes(own.dtype());

  std::vector<Array> slices(world, Array(own.dtype(), count(mpi_rank())));
  std::vector<MPI_Request> requests(2 * world);
  for (size_t peer = 0; peer < world; ++peer) {
    MPI_Irecv(slices[peer].data(), static_cast<int>(slices[peer].size_bytes()), MPI_BYTE,
              static_cast<int>(peer), 0, MPI_COMM_WORLD, &requests[2 * peer]);
    MPI_Isend(own.data() + start(peer) * bytes, static_cast<int>(count(peer) * bytes), MPI_BYTE,
              static_cast<int>(peer), 0, MPI_COMM_WORLD, &requests[2 * peer + 1]);
  }
  MPI_Waitall(static_cast<int>(requests.size()), requests.data(), MPI_STATUSES_IGNORE);
  return slices;
}

Verdict total(const Verdict& own) {
  std::array sums{static_cast<double>(own.wrong), own.squared_error, own.squared_size};
  PMPI_Allreduce(MPI_IN_PLACE, sums.data(), sums.size(), MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  return {static_cast<uint64_t>(sums[0]), sums[1], sums[2]};
}

int mpi_rank() {
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  return rank;
}

int mpi_world() {
  int world = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &world);
  return world;
}

Jury::Jury(const Array& own_input, qr_op op, bool saturate)
    : judge_(exchange_slices(own_input), op, saturate) {}

Verdict Jury::judge(const Array& own_result, Promise promise) const {
  const std::vector<Array> results = exchange_slices(own_result);
  Verdict verdict = judge_.judge(results[0], promise);
  for (const Array& result : results) {
    if (result == results[0]) continue;
    if (!promise) verdict.wrong += judge_.judge(result, promise).wrong;
    for (size_t i = 0; promise && i < result.count(); ++i) {
      verdict.wrong += result.same_bits_at(i, results[0]) ? 0 : 1;
    }
  }
  return total(verdict);
}

}  // namespace qr::bench
