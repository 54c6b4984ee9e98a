#include "kernels/cpu/pipeline.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace qr::cpu {

Pipeline::Pipeline(const Plan& plan, std::span<const Mapping> staging, const Call& call,
                   const Route& route, int rank, uint64_t first_step)
    : staging_(staging),
      layout_(staging_layout(plan)),
      call_(call),
      route_(route),
      rule_{call.op, call.saturate, plan.world},
      world_(static_cast<int>(plan.world)),
      rank_(rank),
      first_step_(first_step),
      one_shot_(route.algorithm == Algorithm::kOneShot) {}

Pipeline::Range Pipeline::share(uint32_t tile, int number) const {
  const size_t size = call_.size_bytes();
  const size_t offset = std::min(
      size, size_t{tile} * route_.tile_bytes + static_cast<size_t>(number) * route_.share_bytes);
  return {offset, std::min<size_t>(route_.share_bytes, size - offset)};
}

std::byte* Pipeline::slot(int owner, uint32_t step, int number) const {
  const size_t area = (first_step_ + step) % kRingDepth;
  return staging_[owner].get() + layout_.ring_offset +
         (area * world_ + number) * layout_.slot_bytes;
}

void Pipeline::pack(const std::byte* in, Range range, std::byte* wire) const {
  if (is_lossy(call_.codec)) {
    encode({call_.dtype, call_.codec}, in + range.offset, wire, count_of(range));
  } else {
    std::copy_n(in + range.offset, range.size_bytes, wire);
  }
}

void Pipeline::unpack(const std::byte* wire, Range range, std::byte* out) const {
  if (is_lossy(call_.codec)) {
    decode({call_.dtype, call_.codec}, wire, out + range.offset, count_of(range));
  } else {
    std::copy_n(wire, range.size_bytes, out + range.offset);
  }
}

// A rank writes only its own staging: slot r for rank r, and its own slot for its sum.
void Pipeline::send(uint32_t step, const std::byte* in) const {
  if (step >= route_.tiles_of(0)) return;
  if (one_shot_) return pack(in, share(step, 0), slot(rank_, step, 0));
  for (int peer = 0; peer < world_; ++peer) {
    if (peer != rank_) pack(in, share(step, peer), slot(rank_, step, peer));
  }
}

void Pipeline::sum(uint32_t step, const std::byte* in, std::byte* out) const {
  const int number = one_shot_ ? 0 : rank_;
  const Range range = share(step - 1, number);
  const bool lossy = is_lossy(call_.codec);
  std::array<const std::byte*, kMaxRanks> sources;
  size_t used = 0;
  for (int source = 0; source < world_; ++source) {
    // Every rank must get the same bits from one-shot, so there it quantizes its own input too.
    if (source != rank_ || (lossy && one_shot_)) {
      sources[used++] = slot(source, step - 1, number);
    } else if (!lossy) {
      sources[used++] = in + range.offset;
    }
  }

  std::byte* const sum_slot = one_shot_ ? nullptr : slot(rank_, step, rank_);
  if (lossy) {
    const LossySum job{rule_, Sources(sources).first(used), one_shot_ ? nullptr : in + range.offset,
                       sum_slot, out + range.offset};
    return reduce_lossy({call_.dtype, call_.codec}, job, count_of(range));
  }
  reduce_exact(call_.dtype, rule_, Sources(sources).first(used), out + range.offset,
               count_of(range));
  if (sum_slot != nullptr) pack(out, range, sum_slot);
}

void Pipeline::receive(uint32_t step, const std::byte* in, std::byte* out) const {
  if (step >= 1 && step <= route_.tiles_of(0)) sum(step, in, out);
  if (one_shot_ || step < 2) return;
  for (int peer = 0; peer < world_; ++peer) {
    if (peer != rank_) unpack(slot(peer, step - 1, peer), share(step - 2, peer), out);
  }
}

void Pipeline::reduce_in_place(Sources in, std::span<std::byte* const> out) const {
  std::array<const std::byte*, kMaxRanks> sources;
  for (uint32_t tile = 0; tile < route_.tiles_of(0); ++tile) {
    const Range range = share(tile, rank_);
    for (int source = 0; source < world_; ++source) sources[source] = in[source] + range.offset;
    std::byte* const sum = out[rank_] + range.offset;
    reduce_exact(call_.dtype, rule_, Sources(sources).first(world_), sum, count_of(range));
    for (int peer = 0; peer < world_; ++peer) {
      if (peer != rank_) unpack(sum, range, out[peer]);
    }
  }
}

DefaultFloatMode::DefaultFloatMode() : saved_() {
  fegetmode(&saved_);
  fesetmode(FE_DFL_MODE);
}

DefaultFloatMode::~DefaultFloatMode() { fesetmode(&saved_); }

}  // namespace qr::cpu
