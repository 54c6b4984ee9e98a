// How the wide kernels divide their work, and where things lie in an inbox.
#pragma once

#include "kernels/gpu/device/lanes.cuh"
#include "kernels/gpu/experts/expert_args.h"

namespace qr::gpu {

QR_DEVICE uint32_t thread_of_team() { return threadIdx.x % kTeamThreads; }

// Calls `body(item, part)` for this team's share of all parts of `items` rows. Neighbouring parts
// go to different blocks, so that a few rows use many multiprocessors. Blocks before `first` take
// none.
template <class Body>
QR_DEVICE void each_row_part(uint32_t items, uint32_t parts, uint32_t first, Body body) {
  const uint32_t blocks = gridDim.x - first;
  const uint32_t teams = blocks * (kThreads / kTeamThreads);
  const uint32_t team = threadIdx.x / kTeamThreads * blocks + blockIdx.x - first;
  const uint32_t more_items = teams / parts;
  const uint32_t more_parts = teams % parts;
  QR_NO_UNROLL
  for (uint32_t item = team / parts, part = team % parts; item < items;) {
    body(item, part);
    item += more_items + (part + more_parts < parts ? 0 : 1);
    part = wrapped(part + more_parts, parts);
  }
}

// Lane k of every 32 handles a token's choice k.
QR_DEVICE uint32_t choice_of_lane() { return threadIdx.x % kMaxTopK; }

// The lanes of a set, as bits.
QR_DEVICE uint32_t union_of_lanes(uint32_t bits) {
  return across_lanes<kMaxTopK>(bits, [](uint32_t a, uint32_t b) { return a | b; });
}

template <class Body>
QR_DEVICE void each_bit(uint32_t bits, Body body) {
  QR_NO_UNROLL
  for (; bits != 0; bits &= bits - 1)
    body(static_cast<uint32_t>(__ffs(static_cast<int>(bits)) - 1));
}

// One rank's inbox of one exchange. All threads of a warp must use the same one.
class Inbox {
 public:
  QR_DEVICE Inbox(const ExpertArgs& args, uint32_t owner, uint64_t exchange)
      : layout_(args.layout), start_(args.inboxes[owner] + layout_.inbox_of(exchange)) {}

  QR_DEVICE std::byte* slot(uint32_t index) const {
    return start_ + layout_.slots_offset + uint64_t{index} * layout_.slot_bytes;
  }
  QR_DEVICE uint32_t count(uint32_t index) const { return get(layout_.counts_offset, index); }
  QR_DEVICE uint32_t seat(uint32_t index) const { return get(layout_.seats_offset, index); }
  QR_DEVICE void put_count(uint32_t index, uint32_t count) const {
    put(layout_.counts_offset, index, count);
  }
  QR_DEVICE void put_seat(uint32_t index, uint32_t bits) const {
    put(layout_.seats_offset, index, bits);
  }
  // Each thread may use another inbox for this.
  QR_DEVICE uint64_t* handshake_word(uint32_t sender, uint32_t word) const {
    return &reinterpret_cast<ExpertHandshake*>(start_)[sender].words[word];
  }

 private:
  QR_DEVICE uint32_t get(uint64_t offset, uint32_t index) const {
    return load_at<Sharing::kStaging, uint32_t>(start_ + offset, 4 * index);
  }
  QR_DEVICE void put(uint64_t offset, uint32_t index, uint32_t word) const {
    store_at<Sharing::kStaging>(start_ + offset, 4 * index, 0, word);
  }

  const InboxLayout& layout_;
  std::byte* const start_;
};

QR_DEVICE RouteHeader& route_header(const ExpertArgs& args) {
  return *reinterpret_cast<RouteHeader*>(args.call.route);
}
QR_DEVICE Seat* route_seats(const ExpertArgs& args) {
  return reinterpret_cast<Seat*>(args.call.route + args.shape.seats_offset());
}
QR_DEVICE Origin* route_origins(const ExpertArgs& args) {
  return reinterpret_cast<Origin*>(args.call.route + args.shape.origins_offset());
}

QR_DEVICE int64_t expert_id(const ExpertCall& call, uint32_t choice) {
  return call.has_long_ids ? reinterpret_cast<const int64_t*>(call.ids)[choice]
                           : reinterpret_cast<const int32_t*>(call.ids)[choice];
}

}  // namespace qr::gpu
