// Runs one of MPI's collectives in qreduce, or passes it to MPI. Each runner takes the arguments of
// `kOriginal`, which is MPI's own function.
#pragma once

#include <optional>
#include <string>

#include "client/adapters/mpi/process.h"
#include "client/adapters/mpi/team.h"

namespace qr::mpi {

struct Outcome {
  int code;
  std::optional<Way> way;  // empty if the call failed in qreduce
};

inline int raise_error(MPI_Comm comm, const char* cause) {
  int code = MPI_ERR_OTHER;
  if (PMPI_Add_error_code(MPI_ERR_OTHER, &code) == MPI_SUCCESS) {
    const std::string text = std::string("qreduce: ") + cause;
    PMPI_Add_error_string(code, text.substr(0, MPI_MAX_ERROR_STRING - 1).c_str());
  }
  PMPI_Comm_call_errhandler(comm, code);
  return code;
}

// `describe()` builds the request, and `pass_on(send, receive)` makes MPI's own call.
template <class Describe, class Pass>
Outcome serve(MPI_Comm comm, const void* send, void* receive, Describe describe,
              Pass pass_on) noexcept {
  Way way = Way::kArguments;
  try {
    if (Team* const team = comm != MPI_COMM_NULL ? Team::of(comm) : nullptr) {
      Request request = describe();
      way = team->run(request);
      // GPU memory must work at every size, even if MPI is not GPU-aware. So a call that goes to
      // MPI only for its size is staged through the host.
      const bool is_ours =
          way == Way::kSize && request.objection == Way::kTaken && daemon_id() != 0;
      if (const Homes homes = is_ours ? homes_of(request) : Homes{}; homes.has_gpu()) {
        const OnHost host(request, homes);
        const int code = pass_on(host.request().send, host.request().receive);
        if (code == MPI_SUCCESS) host.copy_back();
        return {code, way};
      }
    }
  } catch (const std::exception& failure) {
    return {raise_error(comm, failure.what()), std::nullopt};
  }
  return {way == Way::kTaken ? MPI_SUCCESS : pass_on(send, receive), way};
}

template <auto kOriginal, qr_collective kCollective = QR_ALL_REDUCE>
Outcome serve_reduction(const void* send, void* receive, auto count, MPI_Datatype type, MPI_Op op,
                        MPI_Comm comm) {
  return serve(
      comm, send, receive, [&] { return reduction(kCollective, send, receive, count, type, op); },
      [&](const void* from, void* to) { return kOriginal(from, to, count, type, op, comm); });
}

template <auto kOriginal>
Outcome serve_reduce_scatter(auto... arguments) {
  return serve_reduction<kOriginal, QR_REDUCE_SCATTER>(arguments...);
}

template <auto kOriginal>
Outcome serve_all_gather(const void* send, auto send_count, MPI_Datatype send_type, void* receive,
                         auto count, MPI_Datatype type, MPI_Comm comm) {
  return serve(
      comm, send, receive,
      [&] { return all_gather(send, send_count, send_type, receive, count, type); },
      [&](const void* from, void* to) {
        return kOriginal(from, send_count, send_type, to, count, type, comm);
      });
}

template <auto kOriginal>
Outcome serve_broadcast(void* buffer, auto count, MPI_Datatype type, int root, MPI_Comm comm) {
  return serve(
      comm, MPI_IN_PLACE, buffer, [&] { return broadcast(buffer, count, type, root); },
      [&](const void*, void* to) { return kOriginal(to, count, type, root, comm); });
}

template <auto kOriginal>
Outcome pass(auto... arguments) {
  return {kOriginal(arguments...), Way::kCollective};
}

}  // namespace qr::mpi
