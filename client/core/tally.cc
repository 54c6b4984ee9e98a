#include "client/core/tally.h"

#include "proto/base/error.h"

namespace qr::client {

void TallyExchange::post(const Task& task) const {
  Tally& tally = board_.own().tallies[slot_];
  tally.call = call_;
  tally.signature = sign(task.call);
  for (int rank = 0; rank < board_.world(); ++rank) {
    tally.sends[rank] = task.in.extents[rank].size_bytes / size_of(task.call.dtype);
    tally.receives[rank] = task.out.extents[rank].size_bytes / size_of(task.call.dtype);
  }
}

Result<uint64_t> TallyExchange::settle() const {
  ring(board_.own().bell);
  // Pairs with the release of `calls` in announce(): a tally is whole before its call is counted.
  QR_TRY(board_.await_ranks(&RankPage::calls, call_, call_));
  for (int rank = 0; rank < board_.world(); ++rank) {
    if (tally_of(rank).call == call_) continue;
    return mismatch(rank,
                    fmt::format("rank {} called all-to-all with unequal shares, rank {} did not",
                                board_.rank(), rank));
  }
  const Signature& ours = tally_of(board_.rank()).signature;
  for (int rank = 0; rank < board_.world(); ++rank) {
    const Signature& theirs = tally_of(rank).signature;
    if (theirs != ours)
      return board_.raise(make_mismatch(call_, board_.rank(), ours, rank, theirs));
  }
  uint64_t largest = 0;
  for (int from = 0; from < board_.world(); ++from) {
    for (int to = 0; to < board_.world(); ++to) {
      const uint64_t sent = tally_of(from).sends[to];
      const uint64_t expected = tally_of(to).receives[from];
      largest = std::max(largest, sent);
      if (sent == expected) continue;
      return mismatch(from, fmt::format("rank {} sends {} values to rank {}, which expects {}",
                                        from, sent, to, expected));
    }
  }
  return largest;
}

Error TallyExchange::mismatch(int culprit, std::string_view difference) const {
  Failure failure = make_failure(Status::kMismatch, RankSet{1} << culprit, difference);
  failure.call = call_;
  return board_.raise(failure);
}

}  // namespace qr::client
