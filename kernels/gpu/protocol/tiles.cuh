// Which bytes of a message belong to a thread block, and how its threads go through them.
#pragma once

#include "kernels/gpu/device/span.cuh"
#include "kernels/gpu/protocol/call_view.h"

namespace qr::gpu {

class Tile {
 public:
  // The block's tile number `round`. A 32-bit `Position` gives shorter code, for small messages.
  template <class Position = uint64_t>
  static QR_DEVICE Tile divided(const CallView& call, uint32_t block, uint32_t round) {
    return {call, block, round, call.route.share_stride, Position{}};
  }
  // The same, where the compiler may know that every share number means the whole tile.
  template <class Position = uint64_t>
  static QR_DEVICE Tile undivided(const CallView& call, uint32_t block, uint32_t round) {
    return {call, block, round, 0, Position{}};
  }

  QR_DEVICE uint64_t offset() const { return offset_; }
  QR_DEVICE uint32_t size_bytes() const { return size_bytes_; }

  QR_DEVICE uint32_t bytes_before(uint64_t end) const {
    if (end <= offset_) return 0;
    return end - offset_ < size_bytes_ ? static_cast<uint32_t>(end - offset_) : size_bytes_;
  }

  QR_DEVICE uint32_t share_bytes(uint32_t number) const {
    const uint32_t start = number * share_stride_;
    return start < size_bytes_ ? min(share_bytes_, size_bytes_ - start) : 0;
  }

  QR_DEVICE std::byte* start(std::byte* message, uint32_t number) const {
    return message + offset_ + number * share_stride_;
  }

  template <Sharing kSharing = Sharing::kPrivate>
  QR_DEVICE Span<kSharing> share(std::byte* message, uint32_t number) const {
    return {start(message, number), share_bytes(number)};
  }

 private:
  template <class Position>
  QR_DEVICE Tile(const CallView& call, uint32_t block, uint32_t round, uint32_t share_stride,
                 Position)
      : share_bytes_(call.route.share_bytes), share_stride_(share_stride) {
    const uint32_t tile_bytes = call.route.tile_bytes;
    const Position offset = (Position{round} * call.route.blocks + block) * tile_bytes;
    const Position rest = static_cast<Position>(call.size_bytes) - offset;
    offset_ = offset;
    size_bytes_ = rest < tile_bytes ? static_cast<uint32_t>(rest) : tile_bytes;
  }

  uint64_t offset_;
  uint32_t share_bytes_;
  uint32_t share_stride_;
  uint32_t size_bytes_;
};

// A thread keeps kPackets packets of each of kSources ranks in flight.
template <int kPacketCount, int kSourceCount, bool kHasOnePeer = false>
struct Shape {
  static constexpr int kPackets = kPacketCount;
  static constexpr int kSources = kSourceCount;
  // For a copy that leaves out the rank's own share. A lone peer gets all loads.
  using OfPeers = std::conditional_t<kHasOnePeer, Shape<kPackets * kSources, 1>, Shape>;
};

// Calls `body` with this thread's first packet of each pass over `size_bytes`. Every thread makes
// every pass, and at least one, so `body` may hold barriers and cross-lane operations.
template <class Raw, int kPackets, class Body>
QR_DEVICE void each_pass(uint32_t size_bytes, Body body) {
  uint32_t first = 0;
  QR_NO_UNROLL
  do {
    body(first + threadIdx.x);
    first += kPackets * kThreads;
  } while (first * Raw::kBytes < size_bytes);
}

}  // namespace qr::gpu
