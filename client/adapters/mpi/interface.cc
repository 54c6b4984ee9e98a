// The MPI functions that the drop-in replaces, through MPI's profiling interface.
#include <string>

#include "client/adapters/mpi/process.h"
#include "client/adapters/mpi/team.h"

namespace qr::mpi {
namespace {

int raise_error(MPI_Comm comm, const char* cause) {
  int code = MPI_ERR_OTHER;
  if (PMPI_Add_error_code(MPI_ERR_OTHER, &code) == MPI_SUCCESS) {
    const std::string text = std::string("qreduce: ") + cause;
    PMPI_Add_error_string(code, text.substr(0, MPI_MAX_ERROR_STRING - 1).c_str());
  }
  PMPI_Comm_call_errhandler(comm, code);
  return code;
}

// Runs a call in qreduce, or passes it to MPI. `describe()` builds the request, and `pass(send,
// receive)` makes MPI's own call.
template <class Describe, class Pass>
int serve(MPI_Comm comm, const void* send, void* receive, Describe describe, Pass pass) noexcept {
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
        count_call(way);
        const OnHost host(request, homes);
        const int code = pass(host.request().send, host.request().receive);
        if (code == MPI_SUCCESS) host.copy_back();
        return code;
      }
    }
  } catch (const std::exception& failure) {
    return raise_error(comm, failure.what());
  }
  count_call(way);
  return way == Way::kTaken ? MPI_SUCCESS : pass(send, receive);
}

template <auto kOriginal, class Count>
int reduce(qr_collective collective, const void* send, void* receive, Count count,
           MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
  return serve(
      comm, send, receive, [&] { return reduction(collective, send, receive, count, type, op); },
      [&](const void* from, void* to) { return kOriginal(from, to, count, type, op, comm); });
}

template <auto kOriginal, class Count>
int gather(const void* send, Count send_count, MPI_Datatype send_type, void* receive, Count count,
           MPI_Datatype type, MPI_Comm comm) {
  return serve(
      comm, send, receive,
      [&] { return all_gather(send, send_count, send_type, receive, count, type); },
      [&](const void* from, void* to) {
        return kOriginal(from, send_count, send_type, to, count, type, comm);
      });
}

template <auto kOriginal, class Count>
int spread(void* buffer, Count count, MPI_Datatype type, int root, MPI_Comm comm) {
  return serve(
      comm, MPI_IN_PLACE, buffer, [&] { return broadcast(buffer, count, type, root); },
      [&](const void*, void* to) { return kOriginal(to, count, type, root, comm); });
}

template <class Start>
int start(Start original) {
  check_mpi_kind();
  const int code = original();
  if (code != MPI_SUCCESS) return code;
  Team::begin_use();
  agree_on_daemons();
  return code;
}

template <class Finalize>
int end(Finalize original) {
  int code = MPI_SUCCESS;
  if (Team::end_use([&] { code = original(); })) print_report();
  return code;
}

}  // namespace
}  // namespace qr::mpi

using namespace qr::mpi;  // NOLINT(google-build-using-namespace)

extern "C" {
#pragma GCC visibility push(default)

int MPI_Init(int* argc, char*** argv) {
  return start([&] { return PMPI_Init(argc, argv); });
}

int MPI_Init_thread(int* argc, char*** argv, int required, int* provided) {
  return start([&] { return PMPI_Init_thread(argc, argv, required, provided); });
}

int MPI_Finalize() { return end(PMPI_Finalize); }

#ifdef MPI_SESSION_NULL
int MPI_Session_init(MPI_Info info, MPI_Errhandler handler, MPI_Session* session) {
  check_mpi_kind();
  const int code = PMPI_Session_init(info, handler, session);
  if (code == MPI_SUCCESS) Team::begin_use();
  return code;
}

int MPI_Session_finalize(MPI_Session* session) {
  return end([&] { return PMPI_Session_finalize(session); });
}
#endif

int MPI_Allreduce(const void* send, void* receive, int count, MPI_Datatype type, MPI_Op op,
                  MPI_Comm comm) {
  return reduce<PMPI_Allreduce>(QR_ALL_REDUCE, send, receive, count, type, op, comm);
}

int MPI_Reduce_scatter_block(const void* send, void* receive, int count, MPI_Datatype type,
                             MPI_Op op, MPI_Comm comm) {
  return reduce<PMPI_Reduce_scatter_block>(QR_REDUCE_SCATTER, send, receive, count, type, op, comm);
}

int MPI_Allgather(const void* send, int send_count, MPI_Datatype send_type, void* receive,
                  int count, MPI_Datatype type, MPI_Comm comm) {
  return gather<PMPI_Allgather>(send, send_count, send_type, receive, count, type, comm);
}

int MPI_Bcast(void* buffer, int count, MPI_Datatype type, int root, MPI_Comm comm) {
  return spread<PMPI_Bcast>(buffer, count, type, root, comm);
}

#if MPI_VERSION >= 4
int MPI_Allreduce_c(const void* send, void* receive, MPI_Count count, MPI_Datatype type, MPI_Op op,
                    MPI_Comm comm) {
  return reduce<PMPI_Allreduce_c>(QR_ALL_REDUCE, send, receive, count, type, op, comm);
}

int MPI_Reduce_scatter_block_c(const void* send, void* receive, MPI_Count count, MPI_Datatype type,
                               MPI_Op op, MPI_Comm comm) {
  return reduce<PMPI_Reduce_scatter_block_c>(QR_REDUCE_SCATTER, send, receive, count, type, op,
                                             comm);
}

int MPI_Allgather_c(const void* send, MPI_Count send_count, MPI_Datatype send_type, void* receive,
                    MPI_Count count, MPI_Datatype type, MPI_Comm comm) {
  return gather<PMPI_Allgather_c>(send, send_count, send_type, receive, count, type, comm);
}

int MPI_Bcast_c(void* buffer, MPI_Count count, MPI_Datatype type, int root, MPI_Comm comm) {
  return spread<PMPI_Bcast_c>(buffer, count, type, root, comm);
}
#endif

#pragma GCC visibility pop
}
