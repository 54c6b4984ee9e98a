// A collective in which the ranks meet, as MPI's caller made it, in qreduce's terms. One rank can
// still send it to MPI, or to the GPUs, by declining it. See also Movement.
#pragma once

#include <span>

#include "client/adapters/mpi/operation.h"
#include "qreduce.hpp"

namespace qr::mpi {

inline constexpr int kMaxNodeRanks = 64;

struct Request {
  qr_collective collective;
  const void* send;  // may be MPI_IN_PLACE, as it is in a broadcast
  void* receive;
  int root = 0;
  const Operation* operation = &Operation::kCopy;
  size_t count = 0;  // values in one share; if they are unequal, in this rank's
  std::span<const uint64_t> unequal_counts{};  // of a reduce-scatter, by rank
  // Two kinds of reason to leave the call to MPI. Every rank arrives at the same `way` by itself.
  // An `objection` may be this rank's alone, so the ranks must vote on it.
  Way way = Way::kTaken;
  Way objection = Way::kTaken;
  int rank = 0;
  int world = 1;

  // Whether only the CPU group of a single node can run it.
  bool is_host_only() const {
    return operation->call.combiner != nullptr || !unequal_counts.empty();
  }

  size_t share_bytes() const { return count * operation->value_bytes; }
  size_t in_bytes() const;
  size_t out_bytes() const { return share_bytes() * (collective == QR_ALL_GATHER ? world : 1); }
  const std::byte* in() const;
  std::byte* out() const { return static_cast<std::byte*>(receive); }

  // Sets the caller's rank and the communicator's size, and checks the root and the buffers.
  void place(int own_rank, int ranks);
  qr_call call() const;
};

Request reduction(qr_collective collective, const void* send, void* receive, MPI_Count count,
                  MPI_Datatype type, MPI_Op op);
// `counts` has each rank's items. The request refers to it, and turns them into values.
Request reduce_scatter(const void* send, void* receive, std::span<uint64_t> counts, int rank,
                       MPI_Datatype type, MPI_Op op);
Request all_gather(const void* send, MPI_Count send_count, MPI_Datatype send_type, void* receive,
                   MPI_Count count, MPI_Datatype type);
Request broadcast(void* buffer, MPI_Count count, MPI_Datatype type, int root);

}  // namespace qr::mpi
