#include "client/adapters/mpi/request.h"

#include <algorithm>
#include <numeric>

namespace qr::mpi {
namespace {

// Returns the size in bytes. Ranks may describe the same bytes by different types, so only the size
// may decide `way`; an unsuitable type is an `objection`.
size_t read_bytes(MPI_Count count, MPI_Datatype type, Request& request) {
  const std::optional<Datatype> known = describe(type);
  if (count < 0 || !known || (known->size != 0 && count > kMaxShareBytes / known->size)) {
    request.way = Way::kArguments;
    return 0;
  }
  if (!known->is_plain) request.objection = Way::kDatatype;
  return count * known->size;
}

}  // namespace

size_t Request::in_bytes() const {
  if (unequal_counts.empty()) return share_bytes() * (collective == QR_REDUCE_SCATTER ? world : 1);
  return std::reduce(unequal_counts.begin(), unequal_counts.end()) * operation->value_bytes;
}

const std::byte* Request::in() const {
  if (send != MPI_IN_PLACE) return static_cast<const std::byte*>(send);
  return out() + (collective == QR_ALL_GATHER ? rank * share_bytes() : 0);
}

void Request::place(int own_rank, int ranks) {
  rank = own_rank;
  world = ranks;
  if (root < 0 || root >= world || receive == MPI_IN_PLACE) way = Way::kArguments;
  if (way != Way::kTaken || objection != Way::kTaken || in_bytes() == 0) return;
  if (send == nullptr || in() == nullptr || (receive == nullptr && count != 0)) {
    way = Way::kArguments;
  } else if (send != MPI_IN_PLACE && count != 0 && in() < out() + out_bytes() &&
             out() < in() + in_bytes()) {
    // The buffers overlap. Some MPIs tolerate that, so the peers are in this call too.
    objection = Way::kArguments;
  }
}

qr_call Request::call() const {
  qr_call call = operation->call;
  call.collective = collective;
  call.in = in();
  call.out = out();
  call.count = unequal_counts.empty() ? count : 0;
  call.send_counts = unequal_counts.data();
  call.root = root;
  return call;
}

Request reduction(qr_collective collective, const void* send, void* receive, MPI_Count count,
                  MPI_Datatype type, MPI_Op op) {
  const auto agreed = collective == QR_ALL_REDUCE ? std::optional(count) : std::nullopt;
  Request request{collective, send, receive, 0, &Operation::of(op, type, agreed)};
  request.way = count < 0 || count > kMaxShareBytes ? Way::kArguments : request.operation->way;
  request.count = static_cast<size_t>(count) * request.operation->item_values;
  return request;
}

Request reduce_scatter(const void* send, void* receive, std::span<uint64_t> counts, int rank,
                       MPI_Datatype type, MPI_Op op) {
  Request request =
      reduction(QR_REDUCE_SCATTER, send, receive, static_cast<MPI_Count>(counts[rank]), type, op);
  const auto [least, most] = std::ranges::minmax(counts);
  // This catches a negative count too.
  if (most > kMaxShareBytes) request.way = Way::kArguments;
  if (least == most) return request;
  for (uint64_t& count : counts) count *= request.operation->item_values;
  request.unequal_counts = counts;
  return request;
}

Request all_gather(const void* send, MPI_Count send_count, MPI_Datatype send_type, void* receive,
                   MPI_Count count, MPI_Datatype type) {
  Request request{QR_ALL_GATHER, send, receive};
  request.count = read_bytes(count, type, request);
  if (send != MPI_IN_PLACE && read_bytes(send_count, send_type, request) != request.count) {
    request.objection = Way::kArguments;
  }
  return request;
}

Request broadcast(void* buffer, MPI_Count count, MPI_Datatype type, int root) {
  Request request{QR_BROADCAST, MPI_IN_PLACE, buffer, root};
  request.count = read_bytes(count, type, request);
  return request;
}

}  // namespace qr::mpi
