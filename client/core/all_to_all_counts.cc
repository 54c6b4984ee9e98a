#include "client/core/all_to_all_counts.h"

#include "proto/base/error.h"

namespace qr::client {

const Signature& CountsExchange::post(const Task& task) const {
  AllToAllCounts& counts = control_.own().counts[slot_];
  counts.call = call_;
  counts.signature = sign(task.call);
  for (int rank = 0; rank < control_.world(); ++rank) {
    counts.sends[rank] = task.in.extents[rank].size_bytes / size_of(task.call.dtype);
    counts.receives[rank] = task.out.extents[rank].size_bytes / size_of(task.call.dtype);
  }
  return counts.signature;
}

Result<uint64_t> CountsExchange::settle() const {
  ring_doorbell(control_.own().doorbell);
  // Pairs with the release of `calls` in count_call(): a rank's counts are fully written by then.
  QR_TRY(control_.await_ranks(&RankPage::calls, call_, call_));
  for (int rank = 0; rank < control_.world(); ++rank) {
    if (counts_of(rank).call == call_) continue;
    return mismatch(rank,
                    fmt::format("rank {} called all-to-all with unequal shares, rank {} did not",
                                control_.rank(), rank));
  }
  const Signature& ours = counts_of(control_.rank()).signature;
  for (int rank = 0; rank < control_.world(); ++rank) {
    const Signature& theirs = counts_of(rank).signature;
    if (theirs != ours)
      return control_.raise(make_mismatch(call_, control_.rank(), ours, rank, theirs));
  }
  uint64_t largest = 0;
  for (int from = 0; from < control_.world(); ++from) {
    for (int to = 0; to < control_.world(); ++to) {
      const uint64_t sent = counts_of(from).sends[to];
      const uint64_t expected = counts_of(to).receives[from];
      largest = std::max(largest, sent);
      if (sent == expected) continue;
      return mismatch(from, fmt::format("rank {} sends {} values to rank {}, which expects {}",
                                        from, sent, to, expected));
    }
  }
  return largest;
}

Error CountsExchange::mismatch(int culprit, std::string_view difference) const {
  Failure failure = make_failure(Status::kMismatch, RankSet{1} << culprit, difference);
  failure.call = call_;
  return control_.raise(failure);
}

}  // namespace qr::client
