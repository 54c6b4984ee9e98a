#include "client/adapters/mpi/movement.h"

#include "client/adapters/mpi/errors.h"

namespace qr::mpi {
namespace {

// A receiver may name more than is sent. That is erroneous, but MPIs allow it and programs do it.
bool tolerates_short_shares([[maybe_unused]] qr_collective collective) {
#ifdef MPICH
  if (collective == QR_BROADCAST) return false;
#endif
  return collective != QR_REDUCE;
}

}  // namespace

Way Movement::place(int rank, int world) {
  rank_ = rank;
  world_ = world;
  if (operation_.way != Way::kTaken) return operation_.way;
  if (root_ < 0 || root_ >= world) return Way::kArguments;
  const bool is_from_root = collective_ == QR_BROADCAST || collective_ == QR_SCATTER;
  const bool is_to_root = collective_ == QR_GATHER || collective_ == QR_REDUCE;
  bool sends = !is_from_root || rank == root_;
  bool receives = !is_to_root || rank == root_;
  const Buffer* send = &send_;
  if (sends && receives && is_from_root) {
    keeps_own_share_ = collective_ == QR_BROADCAST || receive_.data == MPI_IN_PLACE;
    receives = !keeps_own_share_;
  } else if (sends && receives && send_.data == MPI_IN_PLACE) {
    keeps_own_share_ = has_each_out() && !has_each_in();
    sends = !keeps_own_share_;
    send = &receive_;
  }
  const bool reduces = collective_ == QR_REDUCE;
  const bool are_valid = (!sends || in_.read(*send, has_each_in() ? world : 1, reduces)) &&
                         (!receives || out_.read(receive_, has_each_out() ? world : 1, reduces));
  if (!are_valid) return Way::kArguments;
  if (sends && receives && send != &receive_) check_not_aliased();
  return Way::kTaken;
}

// This rank alone may see it, and so cannot leave the call to MPI.
void Movement::check_not_aliased() const {
  if (!in_.is_same_share(has_each_in() ? rank_ : 0, out_, has_each_out() ? rank_ : 0)) return;
  if (const int error_class = class_of_aliasing(collective_ == QR_REDUCE);
      error_class != MPI_SUCCESS)
    throw MpiError(error_class, "the send buffer is the receive buffer; pass MPI_IN_PLACE");
}

std::optional<uint64_t> Movement::agreed_bytes() const {
  if (collective_ == QR_ALL_GATHER) return out_.total_bytes();
  if (send_.is_unequal || receive_.is_unequal) return std::nullopt;
  const Shares& known = in_.number() != 0 ? in_ : out_;
  const bool has_shares = has_each_in() || has_each_out();
  return known.total_bytes() * (has_shares && known.number() == 1 ? world_ : 1);
}

void Movement::lay_out() {
  const bool may_be_on_gpu = qr_has_gpu_driver() != 0;
  in_.lay_out(may_be_on_gpu);
  out_.lay_out(may_be_on_gpu);
  if (keeps_own_share_ && collective_ == QR_SCATTER) in_.leave_out(rank_);
  if (keeps_own_share_ && collective_ == QR_GATHER) out_.leave_out(rank_);
}

Way Movement::objection() const {
  if (!in_.is_plain() || !out_.is_plain()) return Way::kDatatype;
  return in_.is_on_gpu() || out_.is_on_gpu() ? Way::kGpuMemory : Way::kTaken;
}

qr_call Movement::call() const {
  qr_call call = operation_.call;
  call.collective = collective_;
  call.root = root_;
  call.eager = 1;
  call.in = in_.data();
  call.out = out_.data();
  // The size of a side that has one share.
  uint64_t size_bytes = in_.number() == 1 ? in_.total_bytes() : out_.total_bytes();
  if (keeps_own_share_ && in_.number() == 0) {
    call.in = out_.data_of(rank_);
    size_bytes = out_.sizes()[rank_];
  } else if (keeps_own_share_) {
    const int own = has_each_in() ? rank_ : 0;
    call.out = in_.data_of(own);
    size_bytes = in_.sizes()[own];
  }
  call.count = collective_ == QR_ALL_TO_ALL ? in_.sizes()[rank_] : size_bytes;
  if (collective_ == QR_REDUCE) call.count /= operation_.value_bytes;
  if (in_.number() > 1) {
    call.send_counts = in_.sizes();
    call.send_offsets = in_.offsets();
  }
  if (out_.number() > 1) {
    call.receive_counts = out_.sizes();
    call.receive_offsets = out_.offsets();
  }
  return call;
}

void Movement::run(qr_comm* comm, const TypedCopier& copy) {
  const bool stages_out = !out_.is_plain() || out_.is_on_gpu() || operation_.has_gaps;
  if (stages_out) out_.stage();
  if (stages_out && keeps_own_share_) out_.pack(rank_, copy);
  // MPI forbids an overlap except in place, but some MPIs tolerate it.
  const bool reduces_in_place = collective_ == QR_REDUCE && in_.data() == out_.data();
  if (!in_.is_plain() || in_.is_on_gpu() || (in_.overlaps(out_) && !reduces_in_place)) {
    in_.stage();
    for (int share = 0; share < in_.number(); ++share) in_.pack(share, copy);
  }
  qr_call eager = call();
  // Unpacking would overwrite what a short share leaves as it is.
  eager.allows_short = !stages_out && tolerates_short_shares(collective_) ? 1 : 0;
  qreduce::check(qr_submit(comm, &eager, nullptr));
  for (int share = 0; stages_out && share < out_.number(); ++share) out_.unpack(share, copy);
}

}  // namespace qr::mpi
