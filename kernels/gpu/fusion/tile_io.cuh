// The load and store steps that Primitives takes as parameters. Each stands for one tile, and has:
//
//   bytes(share)                          how much of the tile that share has
//   load(share, first, packets)           for an input
//   prepare(share, first, ahead)          for an output: loads what store() will need
//   store(share, first, packets, ahead)
#pragma once

#include "kernels/gpu/channel/channel.cuh"
#include "kernels/gpu/fusion/any_io.cuh"
#include "kernels/gpu/protocol/tiles.cuh"

namespace qr::gpu {

class TileIo {
 public:
  // If so, a load fills the registers by itself, and one-shot reads its own input back from
  // staging.
  static constexpr bool kIsCostly = false;
  // If so, store_tile() gets every share of a tile in one pass.
  static constexpr bool kTakesWholeTile = false;

  QR_DEVICE TileIo(const KernelArgs& args, const Tile& tile)
      : args_(args),
        tile_(tile),
        in_(args.in[rank_of_this_block(args)]),
        out_(args.out[rank_of_this_block(args)]) {}
  QR_DEVICE TileIo(const Channel& channel, const Tile& tile) : TileIo(channel.args, tile) {}

  QR_DEVICE uint32_t bytes(uint32_t share) const { return tile_.share_bytes(share); }
  template <int kPackets>
  QR_DEVICE void prepare(uint32_t, uint32_t, Packet<1> (&)[kPackets]) const {}

 protected:
  // A rank other than the root has no output of a reduce.
  QR_DEVICE uint32_t stored_bytes(uint32_t share) const {
    return out_ != nullptr ? bytes(share) : 0;
  }

  const KernelArgs& args_;
  const Tile tile_;
  std::byte* const in_;
  std::byte* const out_;
};

// A message in one piece.
struct Dense : TileIo {
  using TileIo::TileIo;

  template <int kPackets>
  QR_DEVICE void load(uint32_t share, uint32_t first, Packet<1> (&packets)[kPackets]) const {
    tile_.share(in_, share).load(first, packets);
  }
  template <int kPackets>
  QR_DEVICE void store(uint32_t share, uint32_t first, Packet<1> (&packets)[kPackets],
                       Packet<1> (&)[kPackets]) const {
    Span<>(tile_.start(out_, share), stored_bytes(share)).store(first, packets);
  }
};

// A share for each rank, one after another or side by side.
template <bool kIsInput>
class Sharded : public TileIo {
 public:
  QR_DEVICE Sharded(const Channel& channel, const Tile& tile)
      : TileIo(channel, tile),
        rows_(kIsInput ? args_.ends.in : args_.ends.out, kIsInput ? in_ : out_, tile.offset()) {}

  template <int kPackets>
  QR_DEVICE void load(uint32_t share, uint32_t first, Packet<1> (&packets)[kPackets]) const {
    rows_.load(share, bytes(share), strided_from(first), packets);
  }
  template <int kPackets>
  QR_DEVICE void store(uint32_t share, uint32_t first, Packet<1> (&packets)[kPackets],
                       Packet<1> (&)[kPackets]) const {
    rows_.store(share, bytes(share), strided_from(first), packets);
  }

 private:
  const Rows rows_;
};

// Shares that each have a place and a size of their own.
template <bool kIsInput>
class Uneven : public TileIo {
 public:
  using TileIo::TileIo;

  QR_DEVICE uint32_t bytes(uint32_t share) const {
    return tile_.bytes_before(extent(share).size_bytes);
  }

  template <int kPackets>
  QR_DEVICE void load(uint32_t share, uint32_t first, Packet<1> (&packets)[kPackets]) const {
    rows(share).load(0, bytes(share), strided_from(first), packets);
  }
  template <int kPackets>
  QR_DEVICE void store(uint32_t share, uint32_t first, Packet<1> (&packets)[kPackets],
                       Packet<1> (&)[kPackets]) const {
    rows(share).store(0, bytes(share), strided_from(first), packets);
  }

 private:
  QR_DEVICE const Extent& extent(uint32_t share) const {
    return kIsInput ? args_.in_extents[share] : args_.out_extents[share];
  }
  QR_DEVICE Rows rows(uint32_t share) const {
    return {{}, (kIsInput ? in_ : out_) + extent(share).offset, tile_.offset()};
  }
};

struct Any : TileIo {
  using TileIo::TileIo;

  QR_DEVICE AnyLoad input() const {
    return {args_.ends, args_.dtype,    args_.rule.saturate,
            in_,        tile_.offset(), args_.route.share_step};
  }
  QR_DEVICE AnyStore output() const {
    return {args_.ends, args_.dtype,    args_.rule.saturate,
            out_,       tile_.offset(), args_.route.share_step};
  }

  template <int kPackets>
  QR_DEVICE void load(uint32_t share, uint32_t first, Packet<1> (&packets)[kPackets]) const {
    input().load(share, bytes(share), strided_from(first), packets);
  }
  template <int kPackets>
  QR_DEVICE void store(uint32_t share, uint32_t first, Packet<1> (&packets)[kPackets],
                       Packet<1> (&)[kPackets]) const {
    output().store(share, stored_bytes(share), strided_from(first), packets);
  }
};

}  // namespace qr::gpu
