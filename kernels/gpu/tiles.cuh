// Which bytes of a message belong to a thread block, and how its threads go through them.
#pragma once

#include "kernels/gpu/span.cuh"

namespace qr::gpu {

class Tile {
 public:
  // This block's tile number `round`.
  QR_DEVICE Tile(const KernelArgs& args, uint32_t round)
      : offset_((uint64_t{round} * args.route.blocks + this_block()) * args.route.tile_bytes),
        share_bytes_(args.route.share_bytes) {
    const uint64_t rest = args.size_bytes - offset_;
    size_bytes_ =
        rest < args.route.tile_bytes ? static_cast<uint32_t>(rest) : args.route.tile_bytes;
  }

  // In one-shot a tile has one share, number 0.
  QR_DEVICE uint32_t share_bytes(uint32_t number) const {
    const uint32_t start = number * share_bytes_;
    return start < size_bytes_ ? min(share_bytes_, size_bytes_ - start) : 0;
  }

  template <Sharing kSharing = Sharing::kPrivate>
  QR_DEVICE Span<kSharing> share(std::byte* message, uint32_t number) const {
    const uint32_t start = number * share_bytes_;
    return {message + offset_ + start, share_bytes(number)};
  }

  // Whether every share is whole and aligned, as in all but a message's last tile.
  QR_DEVICE bool is_regular(const KernelArgs& args, const std::byte* message) const {
    return size_bytes_ == args.route.tile_bytes &&
           reinterpret_cast<uintptr_t>(message) % kAtomBytes == 0;
  }
  QR_DEVICE std::byte* start(std::byte* message, uint32_t number) const {
    return message + offset_ + number * share_bytes_;
  }

  QR_DEVICE Span<> whole(std::byte* message) const { return {message + offset_, size_bytes_}; }

 private:
  uint64_t offset_;
  uint32_t share_bytes_;
  uint32_t size_bytes_;
};

// A thread keeps kPackets packets of each of kSources ranks in flight.
template <int kPacketCount, int kSourceCount>
struct Shape {
  static constexpr int kPackets = kPacketCount;
  static constexpr int kSources = kSourceCount;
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
