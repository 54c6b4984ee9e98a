#include "client/core/eager_arguments.h"

#include <bit>

namespace qr::client {
namespace {

// Whether the input, or the output, has a share for each rank. With a root, only the root's has.
bool splits_input(Collective what) { return scatters(what) || what == Collective::kScatter; }
bool splits_output(Collective what) { return gathers(what) || what == Collective::kGather; }

Result<> check_fields(const qr_call& request, Collective what) {
  const bool is_rooted = has_root(what) || is_gather_or_scatter(what);
  if (request.eager != 1) return bad("eager is {}; it must be 0 or 1", request.eager);
  if (!is_rooted && !gathers(what)) return bad("{} cannot be eager", name(what));
  const auto stray = [&](const char* field) {
    return bad("an eager {} does not take {}", name(what), field);
  };
  if (request.root != 0 && !is_rooted) return stray("a root");
  if (request.codec != QR_CODEC_AUTO && request.codec != QR_CODEC_EXACT) return stray("a codec");
  if ((request.split_k | request.slab_pitch | request.columns | request.row_pitch) != 0 ||
      request.norm != nullptr) {
    return stray("split_k, columns, a pitch or a norm");
  }
  if (request.row_length != 0 || request.feedback != nullptr)
    return stray("a row_length or feedback");
  if ((request.shape[0] | request.shape[1] | request.shape[2]) != 0) return stray("a shape");
  if (request.allows_short != 0 && reduces(what)) return stray("allows_short");
  if (request.send_counts != nullptr && !splits_input(what)) return stray("send_counts");
  if (request.receive_counts != nullptr && !splits_output(what)) return stray("receive_counts");
  if ((request.send_offsets != nullptr && request.send_counts == nullptr) ||
      (request.receive_offsets != nullptr && request.receive_counts == nullptr)) {
    return stray("offsets without their counts");
  }
  return Ok{};
}

}  // namespace

Result<> EagerArguments::read(const qr_call& request) {
  Call& call = task_.call;
  QR_TRY(read_kind(request, call));
  const Collective what = call.collective;
  QR_TRY(check_fields(request, what));
  QR_TRY(read_root(request, world_, call));
  call.count = request.count;
  call.is_eager = true;
  task_.allows_short = request.allows_short != 0;
  if (request.combiner != nullptr) {
    combiner_ = QR_TRY(read_combiner(request, world_, call));
    task_.combiner = &combiner_;
  }

  const RankSet all = all_ranks(static_cast<int>(world_));
  const RankSet all_if_root = rank_ == call.root ? all : 0;
  const bool is_from_root = what == Collective::kBroadcast || what == Collective::kScatter;
  task_.to = task_.from = all;
  if (!gathers(what)) {
    task_.to = is_from_root ? all_if_root : only(call.root);
    task_.from = is_from_root ? only(call.root) : all_if_root;
  }
  task_.is_same_for_all = what == Collective::kBroadcast || what == Collective::kAllGather;

  const Side in{"input", request.in, request.send_counts, request.send_offsets};
  const Side out{"output", request.out, request.receive_counts, request.receive_offsets};
  if (task_.to != 0) {
    const int peer = what == Collective::kGather ? call.root : rank_;
    regions_[0] = QR_TRY(splits_input(what) ? read_each(in, task_.sends, task_.in_bytes)
                                            : read_one(in, task_.sends[peer], task_.in_bytes));
  }
  if (task_.from != 0) {
    regions_[1] =
        QR_TRY(splits_output(what) ? read_each(out, task_.receives, task_.out_bytes)
                                   : read_one(out, task_.receives[call.root], task_.out_bytes));
  }
  return overlap(regions_[0], regions_[1]) ? check_shares_apart() : Ok{};
}

Result<Region> EagerArguments::read_one(const Side& side, EagerTask::Bytes& share,
                                        uint64_t& total_bytes) const {
  total_bytes = bounded_product(task_.call.count, size_of(task_.call.dtype));
  // An input is only read, despite the cast.
  share = {static_cast<std::byte*>(const_cast<void*>(side.data)), total_bytes};
  return read_region(side.role, side.data, total_bytes);
}

Result<Region> EagerArguments::read_each(const Side& side, Shares& shares,
                                         uint64_t& total_bytes) const {
  const uint32_t value_bytes = size_of(task_.call.dtype);
  const auto start = reinterpret_cast<uintptr_t>(side.data);
  uint64_t end = 0;
  for (uint32_t rank = 0; rank < world_; ++rank) {
    const uint64_t size_bytes =
        bounded_product(side.counts != nullptr ? side.counts[rank] : task_.call.count, value_bytes);
    const uint64_t offset =
        side.offsets != nullptr ? bounded_product(side.offsets[rank], value_bytes) : total_bytes;
    shares[rank] = {std::bit_cast<std::byte*>(start + offset), size_bytes};
    total_bytes += size_bytes;
    if (size_bytes != 0) end = std::max(end, offset + size_bytes);
  }
  return read_region(side.role, side.data, end);
}

// Only the rank's own share may be both, and then it stays where it is. A rank that has an input
// and an output has one share or all on each side.
Result<> EagerArguments::check_shares_apart() const {
  const Collective what = task_.call.collective;
  const RankSet sent = splits_input(what) ? task_.to : only(rank_);
  const RankSet received = splits_output(what) ? task_.from : only(rank_);
  for (RankSet ins = sent; ins != 0; ins &= ins - 1) {
    for (RankSet outs = received; outs != 0; outs &= outs - 1) {
      const int to = std::countr_zero(ins);
      const int from = std::countr_zero(outs);
      QR_TRY(check_apart({"input", task_.sends[to].data, task_.sends[to].size_bytes},
                         {"output", task_.receives[from].data, task_.receives[from].size_bytes},
                         to == rank_ && from == rank_));
    }
  }
  return Ok{};
}

}  // namespace qr::client
