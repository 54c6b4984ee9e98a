#include "client/adapters/mpi/relay.h"

#include <algorithm>

#include "client/adapters/mpi/errors.h"

namespace qr::mpi {
namespace {

// A rail's share of a piece: large enough to saturate a network, and small enough to still be in
// the cache for the all-gather.
constexpr size_t kShareBytes = size_t{256} << 10;
// Below this, one message between two nodes beats one on each rail.
constexpr size_t kSingleRailBytes = size_t{8} << 10;

}  // namespace

Relay::~Relay() {
  for (Piece& piece : under_way_) PMPI_Wait(&piece.transfer, MPI_STATUS_IGNORE);
}

size_t Relay::offset_of(const Piece& piece, int rail) const {
  return (piece.first + rail * piece.share_count) * request_.operation->value_bytes;
}

qr_call Relay::call_for(qr_collective collective, const Piece& piece) const {
  qr_call call = request_.call();
  call.collective = collective;
  call.count = piece.share_count;
  // The all-gather is exact, since a codec there could leave two nodes with different bits.
  if (collective == QR_ALL_GATHER || collective == QR_BROADCAST) call.codec = QR_CODEC_EXACT;
  return call;
}

bool Relay::sum_within_node(const Piece& piece) const {
  if (piece.rails == node_.world()) {
    qr_call call = call_for(QR_REDUCE_SCATTER, piece);
    call.in = request_.in() + offset_of(piece, 0);
    call.out = request_.out() + offset_of(piece, node_.rank());
    return group_.submit(call);
  }
  qr_call call = call_for(QR_REDUCE, piece);
  for (; call.root < piece.rails; ++call.root) {
    call.in = request_.in() + offset_of(piece, call.root);
    call.out = request_.out() + offset_of(piece, call.root);
    if (!group_.submit(call)) return false;
  }
  return true;
}

void Relay::start_transfer(Piece& piece) const {
  if (node_.rank() >= piece.rails) return;
  std::byte* share = request_.out() + offset_of(piece, node_.rank());
  if (group_.is_on_gpu) {
    if (!piece.on_host) piece.on_host = make_scratch(kShareBytes);
    group_.wait();
    qreduce::check(qr_memory_copy(piece.on_host.get(), share,
                                  piece.share_count * request_.operation->value_bytes));
    share = piece.on_host.get();
  }
  check_mpi(PMPI_Iallreduce(MPI_IN_PLACE, share, static_cast<int>(piece.share_count),
                            request_.operation->mpi_type, request_.operation->mpi_op, rail_,
                            &piece.transfer));
}

void Relay::finish(Piece& piece) const {
  check_mpi(PMPI_Wait(&piece.transfer, MPI_STATUS_IGNORE));
  if (group_.is_on_gpu && node_.rank() < piece.rails) {
    qreduce::check(qr_memory_copy(request_.out() + offset_of(piece, node_.rank()),
                                  piece.on_host.get(),
                                  piece.share_count * request_.operation->value_bytes));
  }
  if (piece.rails == node_.world()) {
    qr_call call = call_for(QR_ALL_GATHER, piece);
    call.in = request_.out() + offset_of(piece, node_.rank());
    call.out = request_.out() + offset_of(piece, 0);
    group_.submit(call);
  } else {
    for (qr_call call = call_for(QR_BROADCAST, piece); call.root < piece.rails; ++call.root) {
      call.in = call.out = request_.out() + offset_of(piece, call.root);
      group_.submit(call);
    }
  }
  piece.rails = 0;
}

bool Relay::run() {
  size_t turn = 0;
  for (size_t first = 0; first < request_.count; ++turn) {
    Piece& piece = under_way_[turn % under_way_.size()];
    if (piece.rails != 0) finish(piece);
    const size_t left = request_.count - first;
    const bool is_short = left * request_.operation->value_bytes < kSingleRailBytes;
    piece.first = first;
    piece.rails = is_short ? 1 : rails_;
    piece.share_count = std::min(left / piece.rails, kShareBytes / request_.operation->value_bytes);
    if (!sum_within_node(piece)) return false;
    start_transfer(piece);
    first += piece.rails * piece.share_count;
  }
  for (size_t i = 0; i < under_way_.size(); ++i) {
    Piece& piece = under_way_[(turn + i) % under_way_.size()];
    if (piece.rails != 0) finish(piece);
  }
  group_.wait();
  return true;
}

}  // namespace qr::mpi
