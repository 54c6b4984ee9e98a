// Runs one of MPI's collectives in qreduce, or passes it to MPI. Each runner takes the arguments of
// `kOriginal`, which is MPI's own function.
#pragma once

#include <algorithm>
#include <optional>

#include "client/adapters/mpi/errors.h"
#include "client/adapters/mpi/process.h"
#include "client/adapters/mpi/team.h"

namespace qr::mpi {

struct Outcome {
  int code;
  std::optional<Way> way;  // empty if the call failed in qreduce
};

// `run(team)` returns the Outcome, and `pass_on()` makes MPI's own call.
template <class Run, class Pass>
Outcome serve(MPI_Comm comm, Run run, Pass pass_on) noexcept {
  try {
    if (Team::is_being_freed(comm)) return {pass_on(), Way::kNoGroup};
    Team* const team = comm != MPI_COMM_NULL ? Team::of(comm) : nullptr;
    return team != nullptr ? run(*team) : Outcome{pass_on(), Way::kArguments};
  } catch (const std::exception& failure) {
    return {raise_error(comm, failure), std::nullopt};
  }
}

template <class Pass>
Outcome finish(Way way, Pass pass_on) {
  return {way == Way::kTaken ? MPI_SUCCESS : pass_on(), way};
}

// A request on GPU memory must work at every size, even if MPI is not GPU-aware. So one that goes
// to MPI only for its size is staged through the host. `pass_on(send, receive)` makes MPI's own
// call.
template <class Pass>
Outcome run_request(Team& team, Request request, Pass pass_on) {
  const Way way = team.run(request);
  if (way == Way::kTaken) return {MPI_SUCCESS, way};
  const bool is_ours =
      way == Way::kSize && request.objection == Way::kTaken && !request.is_host_only();
  const Homes homes = is_ours ? homes_of(request) : Homes{};
  if (!homes.has_gpu() || daemon_id() == 0) return {pass_on(request.send, request.receive), way};
  const OnHost host(request, homes);
  const int code = pass_on(host.request().send, host.request().receive);
  if (code == MPI_SUCCESS) host.copy_back();
  return {code, way};
}

template <auto kOriginal>
Outcome serve_barrier(MPI_Comm comm) {
  const auto pass_on = [&] { return kOriginal(comm); };
  return serve(comm, [&](Team& team) { return finish(team.barrier(), pass_on); }, pass_on);
}

template <auto kOriginal, qr_collective kCollective = QR_ALL_REDUCE>
Outcome serve_reduction(const void* send, void* receive, auto count, MPI_Datatype type, MPI_Op op,
                        MPI_Comm comm) {
  const auto pass_on = [&](const void* from, void* to) {
    return kOriginal(from, to, count, type, op, comm);
  };
  const auto run = [&](Team& team) {
    return run_request(team, reduction(kCollective, send, receive, count, type, op), pass_on);
  };
  return serve(comm, run, [&] { return pass_on(send, receive); });
}

template <auto kOriginal>
Outcome serve_reduce_scatter(auto... arguments) {
  return serve_reduction<kOriginal, QR_REDUCE_SCATTER>(arguments...);
}

template <auto kOriginal>
Outcome serve_reduce_scatter_v(const void* send, void* receive, const auto* counts,
                               MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
  const auto pass_on = [&] { return kOriginal(send, receive, counts, type, op, comm); };
  const auto run = [&](Team& team) {
    if (counts == nullptr) return Way::kArguments;
    if (team.world() > kMaxNodeRanks) return Way::kNodes;
    std::array<uint64_t, kMaxNodeRanks> wide;
    std::copy_n(counts, team.world(), wide.begin());
    Request request =
        reduce_scatter(send, receive, std::span(wide).first(team.world()), team.rank(), type, op);
    return team.run(request);
  };
  return serve(comm, [&](Team& team) { return finish(run(team), pass_on); }, pass_on);
}

// A broadcast and an all-gather are movements, but as requests they can also run on the GPUs and
// across nodes, and have the first claim on a group.
inline bool needs_request(Way of_movement) {
  return of_movement == Way::kGpuMemory || of_movement == Way::kNodes ||
         of_movement == Way::kSize || of_movement == Way::kNoGroup;
}

template <auto kOriginal>
Outcome serve_broadcast(void* buffer, auto count, MPI_Datatype type, int root, MPI_Comm comm) {
  const auto pass_with = [&](const void*, void* to) {
    return kOriginal(to, count, type, root, comm);
  };
  const auto pass_on = [&] { return pass_with(nullptr, buffer); };
  const auto run = [&](Team& team) {
    const Buffer both = Buffer::equal(buffer, count, type);
    const Way way = team.run(Movement(QR_BROADCAST, both, both, root));
    if (!needs_request(way)) return finish(way, pass_on);
    return run_request(team, broadcast(buffer, count, type, root), pass_with);
  };
  return serve(comm, run, pass_on);
}

template <auto kOriginal>
Outcome serve_all_gather(const void* send, auto send_count, MPI_Datatype send_type, void* receive,
                         auto count, MPI_Datatype type, MPI_Comm comm) {
  const auto pass_with = [&](const void* from, void* to) {
    return kOriginal(from, send_count, send_type, to, count, type, comm);
  };
  const auto pass_on = [&] { return pass_with(send, receive); };
  const auto run = [&](Team& team) {
    const Way way = team.run(Movement(QR_ALL_GATHER, Buffer::equal(send, send_count, send_type),
                                      Buffer::equal(receive, count, type)));
    if (!needs_request(way)) return finish(way, pass_on);
    return run_request(team, all_gather(send, send_count, send_type, receive, count, type),
                       pass_with);
  };
  return serve(comm, run, pass_on);
}

// `arguments` are MPI's, apart from the communicator.
template <auto kOriginal>
Outcome serve_movement(Movement&& movement, MPI_Comm comm, auto... arguments) {
  const auto pass_on = [&] { return kOriginal(arguments..., comm); };
  const auto run = [&](Team& team) { return finish(team.run(std::move(movement)), pass_on); };
  return serve(comm, run, pass_on);
}

template <auto kOriginal>
Outcome serve_reduce(const void* send, void* receive, auto count, MPI_Datatype type, MPI_Op op,
                     int root, MPI_Comm comm) {
  return serve_movement<kOriginal>(
      {QR_REDUCE, Buffer::equal(send, count, type), Buffer::equal(receive, count, type), root,
       Operation::of(op, type, count)},
      comm, send, receive, count, type, op, root);
}

template <auto kOriginal, qr_collective kCollective = QR_GATHER>
Outcome serve_gather(const void* send, auto send_count, MPI_Datatype send_type, void* receive,
                     auto count, MPI_Datatype type, int root, MPI_Comm comm) {
  return serve_movement<kOriginal>({kCollective, Buffer::equal(send, send_count, send_type),
                                    Buffer::equal(receive, count, type), root},
                                   comm, send, send_count, send_type, receive, count, type, root);
}

template <auto kOriginal>
Outcome serve_scatter(auto... arguments) {
  return serve_gather<kOriginal, QR_SCATTER>(arguments...);
}

template <auto kOriginal>
Outcome serve_all_to_all(const void* send, auto send_count, MPI_Datatype send_type, void* receive,
                         auto count, MPI_Datatype type, MPI_Comm comm) {
  return serve_movement<kOriginal>({QR_ALL_TO_ALL, Buffer::equal(send, send_count, send_type),
                                    Buffer::equal(receive, count, type)},
                                   comm, send, send_count, send_type, receive, count, type);
}

template <auto kOriginal>
Outcome serve_gather_v(const void* send, auto count, MPI_Datatype send_type, void* receive,
                       const auto* counts, const auto* offsets, MPI_Datatype type, int root,
                       MPI_Comm comm) {
  return serve_movement<kOriginal>({QR_GATHER, Buffer::equal(send, count, send_type),
                                    Buffer::unequal(receive, counts, offsets, type), root},
                                   comm, send, count, send_type, receive, counts, offsets, type,
                                   root);
}

template <auto kOriginal>
Outcome serve_scatter_v(const void* send, const auto* counts, const auto* offsets,
                        MPI_Datatype send_type, void* receive, auto count, MPI_Datatype type,
                        int root, MPI_Comm comm) {
  return serve_movement<kOriginal>({QR_SCATTER, Buffer::unequal(send, counts, offsets, send_type),
                                    Buffer::equal(receive, count, type), root},
                                   comm, send, counts, offsets, send_type, receive, count, type,
                                   root);
}

template <auto kOriginal>
Outcome serve_all_gather_v(const void* send, auto count, MPI_Datatype send_type, void* receive,
                           const auto* counts, const auto* offsets, MPI_Datatype type,
                           MPI_Comm comm) {
  return serve_movement<kOriginal>({QR_ALL_GATHER, Buffer::equal(send, count, send_type),
                                    Buffer::unequal(receive, counts, offsets, type)},
                                   comm, send, count, send_type, receive, counts, offsets, type);
}

template <auto kOriginal>
Outcome serve_all_to_all_v(const void* send, const auto* send_counts, const auto* send_offsets,
                           MPI_Datatype send_type, void* receive, const auto* counts,
                           const auto* offsets, MPI_Datatype type, MPI_Comm comm) {
  return serve_movement<kOriginal>(
      {QR_ALL_TO_ALL, Buffer::unequal(send, send_counts, send_offsets, send_type),
       Buffer::unequal(receive, counts, offsets, type)},
      comm, send, send_counts, send_offsets, send_type, receive, counts, offsets, type);
}

template <auto kOriginal>
Outcome pass(auto... arguments) {
  return {kOriginal(arguments...), Way::kCollective};
}

}  // namespace qr::mpi
