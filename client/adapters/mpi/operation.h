// An MPI operation on a datatype, in qreduce's terms. qreduce has its own loops for the usual ones.
// For others it moves the data, and calls MPI_Reduce_local on it.
#pragma once

#include <optional>

#include "client/adapters/mpi/datatype.h"
#include "client/adapters/mpi/way.h"
#include "qreduce.h"

namespace qr::mpi {

struct Operation {
  // It is valid until the thread's next call. `count` is empty unless all ranks pass the same one.
  static const Operation& of(MPI_Op op, MPI_Datatype type, std::optional<MPI_Count> count);
  static const Operation kCopy;  // for a call that only copies bytes

  Way way = Way::kTaken;
  qr_call call = blank_call();  // with the dtype, the op and the combiner
  size_t value_bytes = 1;
  size_t item_values = 1;            // qreduce's values in one item of MPI's type
  MPI_Datatype mpi_type = MPI_BYTE;  // of one value; with a combiner, of one item
  MPI_Op mpi_op = MPI_OP_NULL;
  bool has_gaps = false;  // within an item, which the call must not write
  qr_combiner combiner{};

 private:
  static constexpr qr_call blank_call() {
    qr_call blank{};
    blank.struct_size = sizeof blank;
    blank.dtype = QR_U8;
    return blank;
  }
};

}  // namespace qr::mpi
