// The steps of steps.cuh for a lossy codec. A run takes hundreds of instructions, so a thread does
// not batch its loads: it loads the next run while it works on this one.
#pragma once

#include "kernels/gpu/lossy.cuh"
#include "kernels/gpu/tile_link.cuh"
#include "kernels/gpu/tiles.cuh"

namespace qr::gpu {

template <int kValueBytes>
class LossySteps {
  using Codec = Lossy<kValueBytes>;
  using Raw = typename Codec::Raw;

 public:
  using Link = TileLink;

  QR_DEVICE LossySteps(const Channel& channel, Link& link)
      : channel_(channel),
        args_(channel.args),
        link_(link),
        codec_(args_),
        wire_(args_.format.bits),
        rank_(channel.rank),
        world_(channel.world) {}

  QR_DEVICE void send_input(const Tile& tile) const {
    send<Exchange::kInputs>(tile, 1, [](uint32_t) { return 0U; });
  }

  // Every rank must get the same bits, so it quantizes its own input too. It reads that back from
  // staging, unless encoding again is cheaper.
  QR_DEVICE void sum_inputs(const Tile& tile) const {
    const uint32_t passes = passes_of(tile);
    const uint32_t own_turn = args_.staging_is_far ? rank_ : world_;
    PackedRun next{};
    const auto fetch = [&](Cursor at) {
      if (at.pass < passes && at.turn != own_turn) read<Exchange::kInputs>(at.turn, at.pass, next);
    };
    fetch({0, 0});
    QR_NO_UNROLL
    for (uint32_t pass = 0; pass < passes; ++pass) {
      EncodedRun own{};
      if (args_.staging_is_far) own = codec_.encode(codec_.widen(load(tile, 0, pass)));
      LossySum sum{};
      QR_NO_UNROLL
      for (uint32_t turn = 0; turn < world_; ++turn) {
        const EncodedRun encoded = turn == own_turn ? EncodedRun(own) : wire_.unpack(next);
        fetch(Cursor{pass, turn}.next(world_));
        codec_.add(sum, encoded);
      }
      store(tile, 0, pass, codec_.narrow(codec_.finish(sum)));
    }
  }

  QR_DEVICE void send_shares(const Tile& tile) const {
    if (world_ == 1) return;
    send<Exchange::kShares>(tile, world_ - 1, [&](uint32_t turn) { return peer(turn); });
  }

  QR_DEVICE void sum_own_share(const Tile& tile) const {
    const uint32_t passes = passes_of(tile);
    PackedRun next{};
    const auto fetch = [&](Cursor at) {
      if (at.pass < passes) read<Exchange::kShares>(peer(at.turn), at.pass, next);
    };
    fetch({0, 0});
    QR_NO_UNROLL
    for (uint32_t pass = 0; pass < passes; ++pass) {
      const Raw own = load(tile, rank_, pass);
      LossySum sum{};
      QR_NO_UNROLL
      for (uint32_t turn = 0; turn + 1 < world_; ++turn) {
        const EncodedRun encoded = wire_.unpack(next);
        fetch(Cursor{pass, turn}.next(world_ - 1));
        codec_.add(sum, encoded);
      }
      codec_.add(sum, codec_.widen(own));
      const EncodedRun encoded = codec_.encode(codec_.finish(sum));
      wire_.write(link_.outbox<Exchange::kSums>(rank_, 0).base, pass, encoded);
      store(tile, rank_, pass, codec_.decode(encoded));
    }
    link_.discard_shares(wire_.size_bytes(rows_of(tile) * kRowRuns));
  }

  QR_DEVICE void gather_sums(const Tile& tile) const {
    const uint32_t passes = world_ == 1 ? 0 : passes_of(tile);
    PackedRun next{};
    const auto fetch = [&](Cursor at) {
      if (at.pass < passes) read<Exchange::kSums>(peer(at.turn), at.pass, next);
    };
    fetch({0, 0});
    QR_NO_UNROLL
    for (Cursor at{0, 0}; at.pass < passes; at = at.next(world_ - 1)) {
      const EncodedRun encoded = wire_.unpack(next);
      fetch(at.next(world_ - 1));
      store(tile, peer(at.turn), at.pass, codec_.decode(encoded));
    }
  }

 private:
  // In each pass a thread takes one run of each rank in turn.
  struct Cursor {
    uint32_t pass;
    uint32_t turn;

    QR_DEVICE Cursor next(uint32_t turns) const {
      return turn + 1 < turns ? Cursor{pass, turn + 1} : Cursor{pass + 1, 0};
    }
  };

  // Zeros make every share of a tile as long as its first, so that staging needs no bounds.
  static QR_DEVICE uint32_t rows_of(const Tile& tile) {
    return ceil_div(tile.share_bytes(0), kRowRuns * Raw::kBytes);
  }

  // Of this thread, and so of its whole warp.
  static QR_DEVICE uint32_t passes_of(const Tile& tile) {
    constexpr uint32_t kPassRows = kThreads / kRowRuns;
    return (rows_of(tile) + kPassRows - 1 - threadIdx.x / kRowRuns) / kPassRows;
  }

  // Every rank starts with the peer after itself, which spreads the load over the links.
  QR_DEVICE uint32_t peer(uint32_t turn) const {
    const uint32_t ahead = rank_ + turn + 1;
    return ahead < world_ ? ahead : ahead - world_;
  }

  template <Exchange kExchange>
  QR_DEVICE void read(uint32_t from, uint32_t pass, PackedRun& packed) const {
    wire_.read(link_.inbox<kExchange>(from, 0).base, pass, packed);
  }

  QR_DEVICE Raw load(const Tile& tile, uint32_t share, uint32_t pass) const {
    std::byte* const in = args_.in[rank_];
    const uint32_t run = pass * kThreads + threadIdx.x;
    Raw raw[1];
    if (__builtin_expect(tile.is_regular(args_, in), 1)) {
      QR_UNROLL
      for (uint32_t i = 0; i < Raw::kBytes / kAtomBytes; ++i) {
        raw[0].atom[i] = load_at<Sharing::kPrivate, Atom>(tile.start(in, share),
                                                          Raw::first_byte(run), i * kLineBytes);
      }
    } else {
      tile.share(in, share).load(run, raw);
    }
    return raw[0];
  }

  QR_DEVICE void store(const Tile& tile, uint32_t share, uint32_t pass, const Raw& raw) const {
    std::byte* const out = args_.out[rank_];
    const uint32_t run = pass * kThreads + threadIdx.x;
    if (__builtin_expect(tile.is_regular(args_, out), 1)) {
      QR_UNROLL
      for (uint32_t i = 0; i < Raw::kBytes / kAtomBytes; ++i) {
        store_at<Sharing::kPrivate>(tile.start(out, share), Raw::first_byte(run), i * kLineBytes,
                                    raw.atom[i]);
      }
    } else {
      Raw packets[1] = {raw};
      tile.share(out, share).store(run, packets);
    }
  }

  template <Exchange kExchange, class Share>
  QR_DEVICE void send(const Tile& tile, uint32_t turns, Share share) const {
    const uint32_t passes = passes_of(tile);
    // After a failure the counters stand still, so a send would overwrite what a late peer reads.
    if (passes == 0 || !channel_.ok) return;
    Raw next = load(tile, share(0), 0);
    QR_NO_UNROLL
    for (Cursor at{0, 0}; at.pass < passes;) {
      const Values values = codec_.widen(next);
      const Cursor ahead = at.next(turns);
      if (ahead.pass < passes) next = load(tile, share(ahead.turn), ahead.pass);
      wire_.write(link_.outbox<kExchange>(share(at.turn), 0).base, at.pass, codec_.encode(values));
      at = ahead;
    }
  }

  const Channel& channel_;
  const KernelArgs& args_;
  Link& link_;
  const Codec codec_;
  const LossyWire wire_;
  const uint32_t rank_;
  const uint32_t world_;
};

}  // namespace qr::gpu
