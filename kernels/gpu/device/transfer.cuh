// Copies or sums whole atoms through a ring of loads that stays full, so that a block moves as much
// as its multiprocessor can load, however far away the sources are.
#pragma once

#include "kernels/gpu/device/addresses.cuh"
#include "kernels/gpu/device/sums.cuh"

namespace qr::gpu {

// A block takes a piece from each source in turn, and then goes on to their next pieces. The piece
// of source i goes to `copies` targets from i on. Or the sum of all pieces goes to the first ones.
struct Transfer {
  uint32_t turns = 1;
  uint32_t copies = 1;
  bool sums = false;
  uint32_t longest_bytes = 0;
  // As in Addresses, lane i describes source i and target i.
  uint32_t size_bytes = 0;  // of the source
  Addresses sources{};
  Addresses targets{};
  // A bit for each that lies in staging.
  uint32_t staged_sources = 0;
  uint32_t staged_targets = 0;
};

// `kUsers` is the sharing of all that is not in staging.
template <class Sum, Sharing kUsers>
class TransferLoop {
 public:
  QR_DEVICE TransferLoop(const Transfer& transfer, Rule rule) : transfer_(transfer), rule_(rule) {}

  // Every thread of the block must call.
  QR_DEVICE void run() {
    start_sums();
    if constexpr (vendor::kCopiesAsynchronously) {
      run_through_shared_memory();
    } else {
      run_through_registers();
    }
  }

 private:
  static constexpr int kAtoms = 4;  // of a thread, in a piece
  static constexpr uint32_t kPieceBytes = kAtoms * kPassBytes;
  using Piece = Packet<1>[kAtoms];

  struct Cursor {
    uint32_t offset = threadIdx.x * kAtomBytes;
    uint32_t turn = 0;
  };

  QR_DEVICE void advance(Cursor& at) const {
    if (++at.turn != transfer_.turns) return;
    at = {at.offset + kPieceBytes, 0};
  }
  QR_DEVICE bool is_done() const {
    return at_.offset - threadIdx.x * kAtomBytes >= transfer_.longest_bytes;
  }

  // Calls `body.operator()<kSharing>(i)` for each of this thread's atoms that the piece has.
  template <class Body>
  QR_DEVICE void each_atom(Cursor at, bool is_staged, Body body) const {
    const auto rest = static_cast<int32_t>(from_lane(transfer_.size_bytes, at.turn) - at.offset);
    const auto with = [&]<Sharing kSharing>() {
      // A whole piece needs no predicates, which halves the instructions.
      if (__builtin_expect(rest > (kAtoms - 1) * int{kPassBytes}, 1)) {
        QR_UNROLL
        for (int i = 0; i < kAtoms; ++i) body.template operator()<kSharing>(i);
        return;
      }
      QR_UNROLL
      for (int i = 0; i < kAtoms - 1; ++i) {
        if (rest > i * int{kPassBytes}) body.template operator()<kSharing>(i);
      }
    };
    if (is_staged) {
      with.template operator()<Sharing::kStaging>();
    } else {
      with.template operator()<kUsers>();
    }
  }

  // Calls `load.operator()<kSharing>(i, source)` for the atoms of the next piece to be loaded.
  template <class Load>
  QR_DEVICE void fetch(Load load) {
    std::byte* const source = transfer_.sources.of(ahead_.turn);
    each_atom(ahead_, (transfer_.staged_sources >> ahead_.turn & 1) != 0,
              [&]<Sharing kSharing>(int i) { load.template operator()<kSharing>(i, source); });
    advance(ahead_);
  }

  // Each thread has its own column of the ring, so no barrier is needed.
  QR_DEVICE void run_through_shared_memory() {
    constexpr uint32_t kDepth = vendor::kPrefetchBytes / kPieceBytes;
    Atom* const ring = shared_atoms() + threadIdx.y * kDepth * kAtoms * kThreads + threadIdx.x;
    const auto refill = [&](Atom* entry) {
      fetch([&]<Sharing kSharing>(int i, std::byte* source) {
        start_copy_at<kSharing, Atom>(entry + i * kThreads, source, ahead_.offset, i * kPassBytes);
      });
      commit_copies();
    };
    QR_NO_UNROLL
    for (uint32_t i = 0; i < kDepth; ++i) refill(ring + i * kAtoms * kThreads);
    QR_NO_UNROLL
    for (uint32_t oldest = 0; !is_done(); oldest = (oldest + 1) % kDepth) {
      Atom* const entry = ring + oldest * kAtoms * kThreads;
      await_copies<kDepth - 1>();
      Piece piece;
      QR_UNROLL
      for (int i = 0; i < kAtoms; ++i) piece[i].atom[0] = entry[i * kThreads];
      refill(entry);
      consume(piece);
    }
  }

  QR_DEVICE void run_through_registers() {
    constexpr int kDepth = 4;
    Piece ring[kDepth]{};
    const auto refill = [&](Piece& entry) {
      fetch([&]<Sharing kSharing>(int i, std::byte* source) {
        entry[i].atom[0] = load_at<kSharing, Atom>(source, ahead_.offset, i * kPassBytes);
      });
    };
    QR_UNROLL
    for (Piece& entry : ring) refill(entry);
    QR_NO_UNROLL
    while (!is_done()) {
      QR_UNROLL
      for (Piece& entry : ring) {
        consume(entry);
        refill(entry);
      }
    }
  }

  QR_DEVICE void consume(Piece& piece) {
    if (!transfer_.sums) {
      store(at_.turn, piece);
    } else if (add(piece)) {
      store(0, piece);
    }
    advance(at_);
  }

  QR_DEVICE void start_sums() {
    QR_UNROLL
    for (Sum& sum : sums_) sum.start(rule_);
  }

  // After the last turn it leaves the sum in `piece`, and returns true.
  QR_DEVICE bool add(Piece& piece) {
    QR_UNROLL
    for (int i = 0; i < kAtoms; ++i) sums_[i].template add<Op::kSum>(piece[i].atom[0]);
    if (at_.turn + 1 != transfer_.turns) return false;
    QR_UNROLL
    for (int i = 0; i < kAtoms; ++i) piece[i].atom[0] = sums_[i].finish(rule_);
    start_sums();
    return true;
  }

  QR_DEVICE void store(uint32_t first, const Piece& piece) const {
    QR_NO_UNROLL
    for (uint32_t to = first; to != first + transfer_.copies; ++to) {
      std::byte* const target = transfer_.targets.of(to);
      each_atom(at_, (transfer_.staged_targets >> to & 1) != 0, [&]<Sharing kSharing>(int i) {
        store_at<kSharing>(target, at_.offset, i * kPassBytes, piece[i].atom[0]);
      });
    }
  }

  const Transfer transfer_;
  const Rule rule_;
  Cursor ahead_;
  Cursor at_;
  Sum sums_[kAtoms];
};

}  // namespace qr::gpu
