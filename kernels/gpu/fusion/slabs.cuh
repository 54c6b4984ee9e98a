// The prologue of a split-K all-reduce, for aligned slabs of whole atoms of a 16-bit type.
#pragma once

#include "kernels/gpu/fusion/tile_io.cuh"

namespace qr::gpu {

// Sums the slabs for packets `first`, `first + kThreads` and so on. `start` points into the first
// slab, and `size_bytes` counts the 16-bit results.
template <class Float, int kPackets>
QR_DEVICE void sum_slabs(const CallView& call, std::byte* start, uint32_t size_bytes,
                         uint32_t first, Packet<1>* results) {
  constexpr uint32_t kAtOnce = 4;
  const Slabs slabs = call.prologue.slabs;
  SlabSum<2> sums[kPackets];
  QR_NO_UNROLL
  for (uint32_t done = 0; done < slabs.count; done += kAtOnce) {
    Packet<2> loaded[kAtOnce][kPackets];
    QR_UNROLL
    for (uint32_t i = 0; i < kAtOnce; ++i, start += slabs.pitch_bytes) {
      const Window slab{start, done + i < slabs.count ? 2 * size_bytes : 0};
      QR_UNROLL
      for (int j = 0; j < 2 * kPackets; ++j) {
        loaded[i][j / 2].atom[j % 2] = load<Sharing::kPrivate, Atom>(
            slab, (2 * (first + j / 2 * kThreads) + j % 2) * kAtomBytes);
      }
    }
    QR_UNROLL
    for (uint32_t i = 0; i < kAtOnce && done + i < slabs.count; ++i) {
      QR_UNROLL
      for (int j = 0; j < kPackets; ++j) sums[j].add(loaded[i][j].atom);
    }
  }
  QR_UNROLL
  for (int j = 0; j < kPackets; ++j)
    results[j] = {{sums[j].template round<Float>(call.rule.saturate)}};
}

template <class Float>
struct SlabInput : TileIo {
  static constexpr bool kIsCostly = true;
  using TileIo::TileIo;

  template <int kPackets>
  QR_DEVICE void load(uint32_t share, uint32_t first, Packet<1> (&packets)[kPackets]) const {
    std::byte* const start = in_ + 2 * (tile_.offset() + share * call_.route.share_stride);
    sum_slabs<Float, kPackets>(call_, start, bytes(share), first, packets);
  }
};

// For two-shot LL, where only a few threads send, each an atom of every share. The whole block
// first sums the tile's slabs into shared memory, with all its loads in flight at once.
template <class Float>
class SummedTile : public TileIo {
 public:
  QR_DEVICE SummedTile(const Context& context, const Tile& tile) : TileIo(context, tile) {
    QR_SHARED(of_blocks, Packet<1>[kMaxPackedBlocks][kSmallTileBytes / kAtomBytes]);
    sums_ = of_blocks[threadIdx.y];
    each_pass<Packet<1>, 2>(tile.size_bytes(), [&](uint32_t first) {
      Packet<1> sums[2];
      sum_slabs<Float, 2>(call_, in_ + 2 * tile.offset(), tile.size_bytes(), first, sums);
      sums_[first] = sums[0];
      sums_[first + kThreads] = sums[1];
    });
    sync_block();
  }

  QR_DEVICE void load(uint32_t share, uint32_t first, Packet<1> (&packets)[1]) const {
    packets[0] = {};
    if (first * kAtomBytes >= bytes(share)) return;
    packets[0] = sums_[share * call_.route.share_stride / kAtomBytes + first];
  }

 private:
  Packet<1>* sums_;
};

}  // namespace qr::gpu
