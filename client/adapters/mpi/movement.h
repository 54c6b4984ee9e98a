// A collective that qreduce runs eagerly: a broadcast, a gather, a scatter, an all-gather, an
// all-to-all or a reduce. Unless it is large enough for a vote, the ranks do not meet. A rank whose
// datatype or memory does not suit qreduce then copies through scratch memory.
#pragma once

#include "client/adapters/mpi/shares.h"

namespace qr::mpi {

class Movement {
 public:
  // A broadcast has its buffer on both sides. The arguments must outlive it.
  Movement(qr_collective collective, const Buffer& send, const Buffer& receive, int root = 0,
           const Operation& operation = Operation::kCopy)
      : collective_(collective),
        send_(send),
        receive_(receive),
        root_(root),
        operation_(operation) {}
  Movement(const Movement&) = delete;
  Movement& operator=(const Movement&) = delete;

  // Reads the arguments that matter on this rank. Returns kTaken if qreduce can run them.
  // Throws for aliased buffers, if MPI would refuse them.
  Way place(int rank, int world);
  // The bytes of all shares, if every rank knows them.
  std::optional<uint64_t> agreed_bytes() const;

  bool has_combiner() const { return operation_.call.combiner != nullptr; }
  bool has_committed_types(const TypedCopier& copy) const {
    return in_.is_committed(copy) && out_.is_committed(copy);
  }

  // The rest needs a single node, and starts with this.
  void lay_out();
  // Why this rank would rather leave the call to MPI.
  Way objection() const;
  void run(qr_comm* comm, const TypedCopier& copy);

 private:
  bool has_each_in() const { return collective_ == QR_SCATTER || collective_ == QR_ALL_TO_ALL; }
  bool has_each_out() const {
    return collective_ == QR_GATHER || collective_ == QR_ALL_GATHER || collective_ == QR_ALL_TO_ALL;
  }
  void check_not_aliased() const;
  qr_call call() const;

  const qr_collective collective_;
  const Buffer& send_;
  const Buffer& receive_;
  const int root_;
  const Operation& operation_;
  int rank_ = 0;
  int world_ = 0;
  // In place, one of these may have no shares: the rank's own share then stays in the other.
  Shares in_;
  Shares out_;
  bool keeps_own_share_ = false;
};

}  // namespace qr::mpi
