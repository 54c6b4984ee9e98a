#include "client/adapters/mpi/memory.h"

#include <algorithm>

namespace qr::mpi {

Home home_of(const void* memory) {
  Home home;
  qreduce::check(qr_memory_locate(memory, &home.backend, &home.device));
  return home;
}

Homes homes_of(const Request& request) {
  if (qr_has_gpu_driver() == 0) return {};
  const Home out = home_of(request.receive);
  return {request.send == MPI_IN_PLACE ? out : home_of(request.send), out};
}

OnHost::OnHost(const Request& original, Homes homes)
    : request_(original), gpu_out_(original.receive) {
  const bool in_place = original.send == MPI_IN_PLACE;
  if (homes.out.is_gpu()) {
    out_ = make_scratch(std::max(original.out_bytes(), in_place ? original.in_bytes() : 0));
    request_.receive = out_.get();
  }
  const bool has_input = original.collective != QR_BROADCAST || original.rank == original.root;
  if (!homes.in.is_gpu() || !has_input) return;
  if (!in_place) {
    in_ = make_scratch(original.in_bytes());
    request_.send = in_.get();
  }
  qreduce::check(
      qr_memory_copy(const_cast<std::byte*>(request_.in()), original.in(), original.in_bytes()));
}

void OnHost::copy_back() const {
  if (!out_ || (request_.collective == QR_BROADCAST && request_.rank == request_.root)) return;
  qreduce::check(qr_memory_copy(gpu_out_, out_.get(), request_.out_bytes()));
}

}  // namespace qr::mpi
