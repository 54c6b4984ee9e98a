// A collective as MPI's caller made it, in qreduce's terms.
#pragma once

#include <mpi.h>

#include <cstddef>
#include <cstdint>

#include "qreduce.hpp"

namespace qr::mpi {

// Who runs a call: qreduce (kTaken), or else MPI, for the reason named.
enum class Way : uint8_t {
  kTaken,
  kOperation,
  kDatatype,
  kInterCommunicator,
  kSize,
  kNoGroup,
  kArguments,
  kCollective,  // one that the drop-in never takes
};

struct Request {
  qr_collective collective;
  const void* send;  // may be MPI_IN_PLACE, as it is in a broadcast
  void* receive;
  int root = 0;
  size_t count = 0;  // values in one share
  size_t value_bytes = 1;
  qr_dtype dtype = QR_U8;
  qr_op op = QR_SUM;
  MPI_Datatype mpi_type = MPI_BYTE;  // of one value
  MPI_Op mpi_op = MPI_OP_NULL;
  // Two kinds of reason to leave the call to MPI. Every rank arrives at the same `way` by itself.
  // An `objection` may be this rank's alone, so the ranks must vote on it.
  Way way = Way::kTaken;
  Way objection = Way::kTaken;
  int rank = 0;
  int world = 1;

  size_t share_bytes() const { return count * value_bytes; }
  size_t in_bytes() const { return share_bytes() * (collective == QR_REDUCE_SCATTER ? world : 1); }
  size_t out_bytes() const { return share_bytes() * (collective == QR_ALL_GATHER ? world : 1); }
  const std::byte* in() const;
  std::byte* out() const { return static_cast<std::byte*>(receive); }

  // Sets the caller's rank and the communicator's size, and checks the root and the buffers.
  void place(int own_rank, int ranks);
  qr_call call() const;
};

Request reduction(qr_collective collective, const void* send, void* receive, MPI_Count count,
                  MPI_Datatype type, MPI_Op op);
Request all_gather(const void* send, MPI_Count send_count, MPI_Datatype send_type, void* receive,
                   MPI_Count count, MPI_Datatype type);
Request broadcast(void* buffer, MPI_Count count, MPI_Datatype type, int root);

// Throws if one of MPI's own calls has failed.
void check_mpi(int code);

}  // namespace qr::mpi
