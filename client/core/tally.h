// How the ranks of an unequal all-to-all compare their counts, on the host, before anything moves.
#pragma once

#include "kernels/api/backend.h"

namespace qr::client {

class TallyExchange {
 public:
  // For this rank's call number `call`, which is its `turn`-th with unequal shares.
  TallyExchange(Board& board, uint64_t call, uint64_t turn)
      : board_(board), call_(call), slot_(turn % 2) {}

  // Before the call is counted on the board.
  void post(const Task& task) const;
  // Waits for every rank's, and returns the largest count. Fails the group if they disagree.
  Result<uint64_t> settle() const;

 private:
  const Tally& tally_of(int rank) const { return board_.page().rank(rank).tallies[slot_]; }
  Error mismatch(int culprit, std::string_view difference) const;

  Board& board_;
  const uint64_t call_;
  const size_t slot_;
};

}  // namespace qr::client
