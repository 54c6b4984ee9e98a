// One thread's steps through one call on the CPU. Both executors run these; they differ in how they
// make sure that every rank has finished a step before any rank receives from it.
#pragma once

#include <span>

#include "kernels/cpu/arithmetic.h"
#include "kernels/cpu/operands.h"
#include "kernels/cpu/reducer.h"
#include "kernels/select/route.h"
#include "kernels/select/schedule.h"
#include "proto/base/host_memory.h"
#include "proto/shared/staging.h"
#include "proto/wire/plan.h"

namespace qr::cpu {

// The state that a group's calls share.
struct Workspace {
  Workspace(const Plan& group_plan, std::vector<Mapping> group_staging);

  Plan plan;
  std::vector<Mapping> staging;
  StagingLayout layout;
  size_t scratch_bytes;
  std::unique_ptr<std::byte[]> scratch;  // twice that for each thread; only fused steps touch it
};

class Pipeline {
 public:
  // `first_step` counts the steps of earlier calls, and so picks the ring's areas.
  Pipeline(const Workspace& space, const Task& task, const Route& route, uint32_t rank,
           uint32_t thread, uint64_t first_step, std::span<const float> scales = {});

  uint32_t steps() const { return route_.tiles_of(thread_) + last_stage(); }

  // See schedule.h. False if the wait failed.
  template <class Peers>
  bool run_step(uint32_t step, Peers& peers) const {
    return qr::run_step(step, route_.tiles_of(thread_), last_stage(), peers,
                        [&](uint32_t stage, uint32_t tile) { run_stage(stage, tile); });
  }

  // Does this rank's part of a zero-copy call. `in` and `out` are all ranks' buffers, by rank.
  void run_zero_copy(Sources in, std::span<std::byte* const> out) const;

 private:
  uint32_t last_stage() const { return sockets_ > 1 ? sockets_ + 2 : route_.last_stage(); }
  // `tile` counts this thread's tiles.
  Range share(uint32_t tile, uint32_t number) const;
  std::byte* slot(uint32_t owner, uint32_t step, uint32_t number) const;
  size_t count_of(Range range) const { return range.size_bytes / size_of(call_.dtype); }
  std::byte* in_scratch() const {
    return space_.scratch.get() + 2 * thread_ * space_.scratch_bytes;
  }
  std::byte* out_scratch() const { return in_scratch() + space_.scratch_bytes; }

  LossyFormat format_of(Range range) const;
  void pack(Range range, std::byte* wire) const;
  void unpack(const std::byte* wire, Range range) const;
  void run_stage(uint32_t stage, uint32_t tile) const;
  // A tile's stage k runs in step `tile + k`, and writes that step's area of the ring.
  void send(uint32_t tile) const;
  void sum(uint32_t tile) const;
  void take_from_root(uint32_t tile) const;
  void gather(uint32_t tile) const;
  void gather_sums(uint32_t tile) const;
  void run_chain_stage(uint32_t stage, uint32_t tile) const;

  const Workspace& space_;
  const Task& task_;
  const Call& call_;
  const Route& route_;
  const Reducer reducer_;
  const uint32_t world_;
  const uint32_t rank_;
  const uint32_t thread_;
  const uint64_t first_step_;
  const std::span<const float> scales_;
  const bool two_shot_;
  const uint32_t sockets_;  // above 1, see socket_chain.cc
  const bool splits_;       // the first exchange sends each rank only its own share
  // Two-shot writes each sum over the slots that its shares came from. Each cache line then moves
  // between just two cores, and no write has to invalidate copies in other cores.
  const bool answers_in_place_;
};

}  // namespace qr::cpu
