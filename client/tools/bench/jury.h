// Judges a collective's result on every rank of an MPI job. Each rank takes one slice of the
// message, so the work does not grow with the number of ranks. All of its functions are collective.
#pragma once

#include "client/tools/bench/reference/judge.h"

namespace qr::bench {

int mpi_rank();
int mpi_world();
inline int next_rank() { return (mpi_rank() + 1) % mpi_world(); }
inline int previous_rank() { return (mpi_rank() + mpi_world() - 1) % mpi_world(); }

// This rank's slice of every rank's array, in multiples of `unit` values.
std::vector<Array> exchange_slices(const Array& own, size_t unit = kJudgedBlockValues);
// Sums the verdicts of all ranks.
Verdict total(const Verdict& own);

class Jury {
 public:
  Jury(const Array& own_input, qr_op op, bool saturate = false);

  // Returns the same verdict on all ranks. If `promise` is set, results must also be bit-identical
  // across ranks.
  Verdict judge(const Array& own_result, Promise promise) const;
  // The judge of this rank's slice.
  const Judge& own_judge() const { return judge_; }

 private:
  Judge judge_;
};

}  // namespace qr::bench
