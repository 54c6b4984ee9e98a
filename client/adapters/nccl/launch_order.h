// The order in which the calls of an NCCL group are launched.
#pragma once

#include <algorithm>
#include <map>
#include <numeric>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

namespace qr::nccl {

struct Caller {
  std::string_view communicator;  // the same for all its ranks
  const void* rank;
};

// One thread may make the calls of several ranks, one rank after another. A GPU queues only so many
// launches, so in that order the first rank's kernels could wait for a rank that never gets to
// launch. So all ranks' calls of one collective are launched together, at the position of the
// earliest. Returns indices into `calls`.
inline std::vector<size_t> launch_order(std::span<const Caller> calls) {
  std::map<const void*, size_t> made;
  std::map<std::pair<std::string_view, size_t>, size_t> first_part;
  std::vector<size_t> places;
  places.reserve(calls.size());
  for (const auto& [communicator, rank] : calls) {
    places.push_back(
        first_part.try_emplace({communicator, made[rank]++}, places.size()).first->second);
  }
  std::vector<size_t> order(calls.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t call) { return std::pair(places[call], call); });
  return order;
}

}  // namespace qr::nccl
