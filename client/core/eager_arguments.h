// Validates an eager qr_call, and converts it to the bytes that go to and come from each peer.
#pragma once

#include <array>

#include "client/core/argument_checks.h"

namespace qr::client {

class EagerArguments {
 public:
  EagerArguments(int rank, uint32_t world) : rank_(rank), world_(world) {}
  EagerArguments(const EagerArguments&) = delete;
  EagerArguments& operator=(const EagerArguments&) = delete;

  Result<> read(const qr_call& request);

  EagerTask& task() { return task_; }
  // The input and the output, each from its address to the end of its last share.
  std::span<const Region> regions() const { return regions_; }

 private:
  // The input or the output.
  struct Side {
    const char* role;
    const void* data;
    const uint64_t* counts;
    const uint64_t* offsets;
  };
  using Shares = std::array<EagerTask::Bytes, kMaxRanks>;

  Result<Region> read_one(const Side& side, EagerTask::Bytes& share, uint64_t& total_bytes) const;
  Result<Region> read_each(const Side& side, Shares& shares, uint64_t& total_bytes) const;
  Result<> check_shares_apart() const;

  const int rank_;
  const uint32_t world_;
  EagerTask task_;
  Combiner combiner_{};
  std::array<Region, 2> regions_{};
};

}  // namespace qr::client
