// How the ranks of an unequal all-to-all compare their counts, on the host, before anything moves.
#pragma once

#include "kernels/api/rank.h"

namespace qr::client {

class CountsExchange {
 public:
  // `call` is this rank's call number; `turn` is how many unequal all-to-alls came before.
  CountsExchange(ControlBlock& control, uint64_t call, uint64_t turn)
      : control_(control), call_(call), slot_(turn % 2) {}

  // Publishes this rank's counts; call it before RankPage::calls is raised. Returns the call's
  // signature, with a count of 0.
  const Signature& post(const Task& task) const;
  // Waits for every rank's counts, and returns the largest. Fails the group if they disagree.
  Result<uint64_t> settle() const;

 private:
  const AllToAllCounts& counts_of(int rank) const {
    return control_.page().rank(rank).counts[slot_];
  }
  Error mismatch(int culprit, std::string_view difference) const;

  ControlBlock& control_;
  const uint64_t call_;
  const size_t slot_;
};

}  // namespace qr::client
