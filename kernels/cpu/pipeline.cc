#include "kernels/cpu/pipeline.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace qr::cpu {

namespace {

// Enough to hold, as f32, the values of a step's W slots under the codec that fits most in a slot.
size_t scratch_bytes_for(const Plan& plan) {
  size_t values = 0;
  for (const CodecRow& row : kCodecs) {
    if (is_lossy(row.codec)) values = std::max<size_t>(values, codec_share_values(plan, row.codec));
  }
  return plan.world * values * sizeof(float);
}

}  // namespace

Workspace::Workspace(const Plan& group_plan, std::vector<Mapping> group_staging)
    : plan(group_plan),
      staging(std::move(group_staging)),
      layout(staging_layout(plan)),
      scratch_bytes(scratch_bytes_for(plan)),
      scratch(std::make_unique_for_overwrite<std::byte[]>(2 * scratch_bytes * plan.tuning.blocks)) {
}

Pipeline::Pipeline(const Workspace& space, const Task& task, const Route& route, uint32_t rank,
                   uint32_t thread, uint64_t first_step, std::span<const float> scales)
    : space_(space),
      task_(task),
      call_(task.call),
      route_(route),
      reducer_(call_, task.combiner, space.plan.world),
      world_(space.plan.world),
      rank_(rank),
      thread_(thread),
      first_step_(first_step),
      scales_(scales),
      two_shot_(route.algorithm == Algorithm::kTwoShot),
      sockets_(two_shot_ ? world_ * route.share_bytes / route.tile_bytes : 1),
      splits_(two_shot_ || scatters(call_.collective)),
      answers_in_place_(two_shot_ && call_.collective == Collective::kAllReduce &&
                        !is_lossy(call_.codec)) {}

Range Pipeline::share(uint32_t tile, uint32_t number) const {
  const size_t size = call_.size_bytes();
  const size_t start = (size_t{tile} * route_.blocks + thread_) * route_.tile_bytes;
  const size_t position = std::min(size, start + size_t{number} * route_.share_stride);
  return {number, position, std::min<size_t>(route_.share_bytes, size - position)};
}

std::byte* Pipeline::slot(uint32_t owner, uint32_t step, uint32_t number) const {
  const size_t area = (first_step_ + step) % kRingDepth;
  return space_.staging[owner].get() + space_.layout.ring_offset +
         size_t{thread_} * space_.layout.ring_block_bytes +
         (area * world_ + number) * space_.layout.slot_bytes;
}

LossyFormat Pipeline::format_of(Range range) const {
  const size_t share_start = scatters(call_.collective) ? range.share * call_.size_bytes() : 0;
  return {call_.dtype,
          call_.codec,
          task_.is_refined(),
          scales_,
          range.position / size_of(call_.dtype),
          task_.carry != nullptr ? task_.carry + share_start + range.position : nullptr,
          space_.plan.link.is_fast()};
}

void Pipeline::pack(Range range, std::byte* wire) const {
  if (!is_lossy(call_.codec)) return load(task_, range, wire);
  encode(format_of(range), view(task_, range, in_scratch()), wire, count_of(range));
}

void Pipeline::unpack(const std::byte* wire, Range range) const {
  if (!is_lossy(call_.codec)) return store(task_, range, wire);
  std::byte* const values = target(task_, range, out_scratch());
  decode(format_of(range), wire, values, count_of(range));
  store(task_, range, values);
}

// A rank writes to its own staging: slot r has its share for rank r, and slot `rank_` its sum.
void Pipeline::send(uint32_t tile) const {
  if (!splits_) return pack(share(tile, 0), slot(rank_, tile, 0));
  for (uint32_t peer = 0; peer < world_; ++peer) {
    if (peer != rank_) pack(share(tile, peer), slot(rank_, tile, peer));
  }
}

void Pipeline::sum(uint32_t tile) const {
  const uint32_t number = splits_ ? rank_ : 0;
  Range range = share(tile, number);
  if (call_.is_unequal)
    range.size_bytes = task_.in.bytes_in(number, range.position, range.size_bytes);
  const bool lossy = is_lossy(call_.codec);
  // In one-shot all ranks must get the same bits, so each sums the quantized form of its own input.
  const bool own_is_sent = !splits_ && (lossy || call_.slabs != 0);
  const std::byte* const own = own_is_sent ? nullptr : view(task_, range, in_scratch());
  std::array<const std::byte*, kMaxRanks> sources;
  size_t used = 0;
  for (uint32_t source = 0; source < world_; ++source) {
    if (source != rank_ || own_is_sent) {
      sources[used++] = slot(source, tile, number);
    } else if (!lossy) {
      sources[used++] = own;
    }
  }

  std::byte* const sum_slot = two_shot_ ? slot(rank_, tile + 1, rank_) : nullptr;
  std::byte* const out = target(task_, range, out_scratch());
  if (lossy) {
    reduce_lossy(format_of(range),
                 {reducer_.rule(), Sources(sources).first(used), own, sum_slot, out},
                 count_of(range));
  } else {
    std::array<std::byte*, kMaxRanks> slots;
    size_t answers = 0;
    for (uint32_t peer = 0; answers_in_place_ && peer < world_; ++peer) {
      if (peer != rank_) slots[answers++] = slot(peer, tile, rank_);
    }
    if (two_shot_ && !answers_in_place_) slots[answers++] = sum_slot;
    reducer_(Sources(sources).first(used),
             {{&out, 1}, writes_of(task_), std::span(slots).first(answers)}, range.size_bytes);
  }
  store(task_, range, out);
}

void Pipeline::take_from_root(uint32_t tile) const {
  const uint32_t number = splits_ ? rank_ : 0;
  const Range range = share(tile, number);
  const std::byte* const values =
      rank_ == call_.root ? view(task_, range, in_scratch()) : slot(call_.root, tile, number);
  if (two_shot_) copy(slot(rank_, tile + 1, rank_), values, range.size_bytes);
  store(task_, range, values);
}

// The rank's own share is stored first: in an in-place call, a peer's share may overwrite it.
void Pipeline::gather(uint32_t tile) const {
  const bool own_is_sent = is_lossy(call_.codec);
  if (const Range own = share(tile, rank_); !own_is_sent) {
    store(task_, own, view(task_, own, in_scratch()));
  }
  for (uint32_t peer = 0; peer < world_; ++peer) {
    if (peer == rank_ && !own_is_sent) continue;
    unpack(slot(peer, tile, splits_ ? rank_ : 0), share(tile, peer));
  }
}

void Pipeline::gather_sums(uint32_t tile) const {
  // Each rank starts at a different peer, so that they do not all read one core's cache at once.
  for (uint32_t next = rank_ + 1; next < rank_ + world_; ++next) {
    const uint32_t peer = next < world_ ? next : next - world_;
    if (answers_in_place_) {
      store(task_, share(tile, peer), slot(rank_, tile, peer), Reads::kTaken);
    } else {
      unpack(slot(peer, tile + 1, peer), share(tile, peer));
    }
  }
}

void Pipeline::run_stage(uint32_t stage, uint32_t tile) const {
  const bool has_output = task_.out.data != nullptr;
  if (sockets_ > 1) {
    run_chain_stage(stage, tile);
  } else if (stage == 0) {
    send(tile);
  } else if (stage == 2) {
    if (has_output) gather_sums(tile);
  } else if (gathers(call_.collective)) {
    gather(tile);
  } else if (call_.collective == Collective::kBroadcast) {
    take_from_root(tile);
  } else if (two_shot_ || has_output) {
    sum(tile);
  }
}

void Pipeline::run_zero_copy(Sources in, std::span<std::byte* const> out) const {
  const bool is_broadcast = call_.collective == Collective::kBroadcast;
  std::array<const std::byte*, kMaxRanks> sources;
  std::array<std::byte*, kMaxRanks> outputs;
  for (uint32_t tile = 0; tile < route_.tiles_of(thread_); ++tile) {
    const Range range = share(tile, rank_);
    const size_t offset = task_.prologue.layout.offset_of(rank_, range.position);
    for (uint32_t source = 0; source < world_; ++source) sources[source] = in[source] + offset;
    if (is_broadcast) {
      store(task_, range, sources[call_.root]);
    } else if (gathers(call_.collective)) {
      for (uint32_t source = 0; source < world_; ++source)
        store(task_, share(tile, source), sources[source]);
    } else {
      const auto receivers = two_shot_ ? out.first(world_) : out.subspan(rank_, 1);
      std::ranges::transform(receivers, outputs.begin(),
                             [&](std::byte* start) { return start + range.position; });
      reducer_(Sources(sources).first(world_),
               {std::span(outputs).first(receivers.size()), writes_of(task_)}, range.size_bytes);
    }
  }
}

}  // namespace qr::cpu
