// The prologues and epilogues that Primitives takes as parameters. An object covers one tile:
//
//   bytes(share)                          how much of the tile that share has
//   load(share, first, packets)           a prologue
//   prepare(share, first, ahead)          an epilogue: loads what store() will need
//   store(share, first, packets, ahead)
#pragma once

#include "kernels/gpu/fusion/any_io.cuh"
#include "kernels/gpu/protocol/context.cuh"
#include "kernels/gpu/protocol/tiles.cuh"

namespace qr::gpu {

class TileIo {
 public:
  // A costly prologue needs all registers for one load, so its loads are not batched. It runs only
  // once for each value: in one-shot a rank reads its own input back from staging.
  static constexpr bool kIsCostly = false;
  // If true, the epilogue has store_tile(), which gets every share of a tile in one pass.
  static constexpr bool kTakesWholeTile = false;
  static constexpr bool kWaitsForOtherBlocks = false;

  QR_DEVICE TileIo(const CallView& call, uint32_t rank, const Tile& tile)
      : call_(call), tile_(tile), in_(call.buffers[rank].in), out_(call.buffers[rank].out) {}
  QR_DEVICE TileIo(const Context& context, const Tile& tile)
      : TileIo(context.call, context.rank, tile) {}

  QR_DEVICE uint32_t bytes(uint32_t share) const { return tile_.share_bytes(share); }
  template <int kPackets>
  QR_DEVICE void prepare(uint32_t, uint32_t, Packet<1> (&)[kPackets]) const {}

 protected:
  // In a reduce, only the root has an output.
  QR_DEVICE uint32_t stored_bytes(uint32_t share) const {
    return out_ != nullptr ? bytes(share) : 0;
  }

  const CallView& call_;
  const Tile tile_;
  std::byte* const in_;
  std::byte* const out_;
};

// A contiguous message.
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

// A share for each rank: one after another, or side by side in each row.
template <bool kIsInput>
class Sharded : public TileIo {
 public:
  QR_DEVICE Sharded(const Context& context, const Tile& tile)
      : TileIo(context, tile),
        rows_(kIsInput ? call_.prologue.layout : call_.epilogue.layout, kIsInput ? in_ : out_,
              tile.offset()) {}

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

// The shares of an all-to-all, each with its own offset and size.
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
    return kIsInput ? call_.in_extents[share] : call_.out_extents[share];
  }
  QR_DEVICE Rows rows(uint32_t share) const {
    return {{}, (kIsInput ? in_ : out_) + extent(share).offset, tile_.offset()};
  }
};

// Any layout and any fused step, chosen at run time.
struct Any : TileIo {
  using TileIo::TileIo;

  QR_DEVICE AnyLoad input() const {
    return {call_.prologue,          call_.dtype, call_.rule.saturate, in_, tile_.offset(),
            call_.route.share_stride};
  }
  QR_DEVICE AnyStore output() const {
    return {call_.epilogue, call_.dtype,    call_.rule.saturate,
            out_,           tile_.offset(), call_.route.share_stride};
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
