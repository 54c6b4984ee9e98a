// One rank's steps through one call on the CPU. Both executors run these; they differ in how they
// make sure that every rank has finished a step before any rank receives from it.
#pragma once

#include <cfenv>
#include <span>

#include "kernels/cpu/arithmetic.h"
#include "proto/host_memory.h"
#include "proto/plan.h"
#include "proto/staging.h"

namespace qr::cpu {

class Pipeline {
 public:
  // `first_step` counts the steps of earlier calls, and so picks the ring's areas.
  Pipeline(const Plan& plan, std::span<const Mapping> staging, const Call& call, const Route& route,
           int rank, uint64_t first_step);

  // Writes tile `step` of the input for the peers.
  void send(uint32_t step, const std::byte* in) const;
  // Works on what the peers wrote in the step before.
  void receive(uint32_t step, const std::byte* in, std::byte* out) const;

  // The direct form: sums this rank's shares of all inputs into all outputs.
  void reduce_in_place(Sources in, std::span<std::byte* const> out) const;

 private:
  struct Range {
    size_t offset;
    size_t size_bytes;
  };

  // In one-shot a tile has one share, number 0.
  Range share(uint32_t tile, int number) const;
  std::byte* slot(int owner, uint32_t step, int number) const;
  size_t count_of(Range range) const { return range.size_bytes / size_of(call_.dtype); }

  void pack(const std::byte* in, Range range, std::byte* wire) const;
  void unpack(const std::byte* wire, Range range, std::byte* out) const;
  void sum(uint32_t step, const std::byte* in, std::byte* out) const;

  const std::span<const Mapping> staging_;
  const StagingLayout layout_;
  const Call& call_;
  const Route& route_;
  const Rule rule_;
  const int world_;
  const int rank_;
  const uint64_t first_step_;
  const bool one_shot_;
};

// While it lives, this thread rounds to nearest and keeps subnormals, whatever its program chose.
class DefaultFloatMode {
 public:
  DefaultFloatMode();
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;
  ~DefaultFloatMode();

 private:
  femode_t saved_;
};

}  // namespace qr::cpu
