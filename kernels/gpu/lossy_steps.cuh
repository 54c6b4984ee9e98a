// Every collective with a lossy codec, as one loop: load, decode and add, then encode or store.
//
// A run takes hundreds of instructions. With one copy of each step they all stay in the instruction
// cache, and a thread loads its next run while it works on this one.
#pragma once

#include "kernels/gpu/ends.cuh"
#include "kernels/gpu/lossy.cuh"
#include "kernels/gpu/tile_link.cuh"

namespace qr::gpu {

// What a step does with a tile, for each of `shares` shares from rank `origin`'s on.
struct Stage {
  uint32_t origin;
  uint32_t shares;
  uint32_t wires;  // that it decodes for each, from one rank after another
  bool loads;
  bool sums;
  bool sends;  // or else stores
  Exchange from;
  Exchange to;

  // Stage 0 has the newest tile. All ranks must get the same bits, so each decodes what it has sent
  // to all.
  static QR_DEVICE Stage of(const Channel& channel, uint32_t number) {
    const uint32_t rank = channel.rank;
    const uint32_t world = channel.world;
    const bool two_shot = channel.args.route.algorithm == Algorithm::kTwoShot;
    const bool splits = two_shot || scatters(channel.args.collective);
    if (number == 0 && splits)
      return {rank + 1, world - 1, 0, true, false, true, {}, Exchange::kShares};
    if (number == 0) return {rank, 1, 0, true, false, true, {}, Exchange::kInputs};
    if (number == 2) return {rank, world, 1, false, false, false, Exchange::kSums, {}};
    if (splits)
      return {rank, 1, world - 1, true, true, two_shot, Exchange::kShares, Exchange::kSums};
    if (gathers(channel.args.collective))
      return {rank, world, 1, false, false, false, Exchange::kInputs, {}};
    return {0, 1, world, false, true, false, Exchange::kInputs, {}};
  }
};

// A run of a tile that is not regular. Out of line, these leave the loop its registers.
template <int kAtoms>
QR_COLD Packet<kAtoms> load_any(const KernelArgs& args, uint32_t round, uint32_t share,
                                uint32_t at) {
  const Any end(args, Tile(args, round));
  Packet<1> atoms[kAtoms];
  end.input().load(share, end.bytes(share), [=](int i) { return at + i * kLineBytes; }, atoms);
  Packet<kAtoms> run;
  QR_UNROLL
  for (int i = 0; i < kAtoms; ++i) run.atom[i] = atoms[i].atom[0];
  return run;
}

template <int kAtoms>
QR_COLD void store_any(const KernelArgs& args, uint32_t round, uint32_t share, uint32_t at,
                       Packet<kAtoms> run) {
  const Any end(args, Tile(args, round));
  Packet<1> atoms[kAtoms];
  QR_UNROLL
  for (int i = 0; i < kAtoms; ++i) atoms[i].atom[0] = run.atom[i];
  end.output().store(share, end.bytes(share), [=](int i) { return at + i * kLineBytes; }, atoms);
}

template <Codec kCodec, int kValueBytes>
class LossySteps {
  using Coder = Lossy<kCodec, kValueBytes>;
  using Wire = LossyWire<format_of(kCodec).bits>;
  using Raw = typename Coder::Raw;

 public:
  static QR_DEVICE void run(Channel& channel) {
    const KernelArgs& args = channel.args;
    TileLink link(channel);
    const uint32_t tiles = args.route.tiles_of(this_block());
    const uint32_t lag = args.route.lag();
    // After a failure the counters stand still, so a send would overwrite what a late peer reads.
    if (!channel.agree()) return;

    QR_NO_UNROLL
    for (uint32_t step = link.first_step(); step < link.end_step(tiles + lag); ++step) {
      QR_NO_UNROLL
      for (uint32_t number = 0; number <= min(lag, step); ++number) {
        if (number == 1 && !link.await(step)) return;
        if (step - number >= tiles) continue;
        LossySteps(channel, link, Stage::of(channel, number), Tile(args, step - number)).work();
      }
      // The last step only reads. The next call's first step speaks for it.
      if (step + 1 < tiles + lag) link.publish();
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

  QR_DEVICE LossySteps(const Channel& channel, const TileLink& link, Stage stage, Tile tile)
      : channel_(channel),
        args_(channel.args),
        link_(link),
        stage_(stage),
        tile_(tile),
        data_(stage.sends ? nullptr : args_.out[channel.rank]),
        passes_(stage.shares != 0 && (stage.sends || data_ != nullptr) ? passes_of(tile) : 0),
        loads_ahead_(stage.loads && args_.ends.slabs.count == 0 &&
                     is_regular(args_.ends.in, args_.in[channel.rank])) {}

  QR_DEVICE void work() {
    const Coder coder(args_);
    fetch_wire();
    fetch_input({0, 0});
    QR_NO_UNROLL
    for (Cursor at{0, 0}; at.pass < passes_; at = at.next(stage_.shares)) {
      LossySum sum{};
      if (stage_.loads) {
        if (!loads_ahead_)
          input_ = load_any<Coder::kAtoms>(args_, tile_.round(), rank_at(at.turn), offset_of(at));
        sum.values = coder.widen(input_);
        fetch_input(at.next(stage_.shares));
        // The share that a rank owns never crosses the wire.
        if (stage_.sums) coder.weigh(sum);
      }
      QR_NO_UNROLL
      for (uint32_t i = 0; i < stage_.wires; ++i) {
        const EncodedRun encoded = Wire::unpack(packed_);
        fetch_wire();
        coder.add(sum, encoded, stage_.sums);
      }
      if (stage_.sums) coder.finish(sum);
      if (stage_.sends) {
        send(at, coder.encode(sum.values));
      } else {
        if (!stage_.sums) coder.keep_in_range(sum);
        store(at, coder.narrow(sum.values));
      }
    }
    if (stage_.wires != 0 && stage_.from == Exchange::kShares) {
      link_.discard_shares(Wire::size_bytes(rows_of(tile_) * kRowRuns));
    }
  }

  // Zeros make every share of a tile as long as its first, so that staging needs no bounds.
  static QR_DEVICE uint32_t rows_of(const Tile& tile) {
    return ceil_div(tile.share_bytes(0), kRowRuns * Raw::kBytes);
  }

  // Of this thread, and so of its whole warp.
  static QR_DEVICE uint32_t passes_of(const Tile& tile) {
    constexpr uint32_t kPassRows = kThreads / kRowRuns;
    return (rows_of(tile) + kPassRows - 1 - threadIdx.x / kRowRuns) / kPassRows;
  }

  QR_DEVICE uint32_t rank_at(uint32_t turn) const {
    const uint32_t ahead = stage_.origin + turn;
    return ahead < channel_.world ? ahead : ahead - channel_.world;
  }

  QR_DEVICE void fetch_wire() {
    if (stage_.wires == 0 || wire_.pass >= passes_) return;
    const uint32_t from = rank_at(wire_.turn + (stage_.loads ? 1 : 0));
    const bool is_near = args_.staging_is_far && from == channel_.rank;
    Wire::read(is_near ? link_.near_inbox() : link_.inbox(stage_.from, from, 0).base, wire_.pass,
               packed_);
    wire_ = wire_.next(stage_.shares * stage_.wires);
  }

  QR_DEVICE void send(Cursor at, const EncodedRun& encoded) const {
    const auto packed = Wire::pack(encoded);
    Wire::write(link_.outbox(stage_.to, rank_at(at.turn), 0).base, at.pass, packed);
    if (args_.staging_is_far && stage_.to != Exchange::kShares) {
      Wire::write(link_.near_outbox(), at.pass, packed);
    }
  }

  // Whether every share is whole, aligned and in one piece, as in all but a plain message's last
  // tile.
  QR_DEVICE bool is_regular(const Layout& layout, const std::byte* data) const {
    return tile_.size_bytes() == args_.route.tile_bytes && layout.row_bytes == 0 &&
           (reinterpret_cast<uintptr_t>(data) | layout.share_pitch) % kAtomBytes == 0;
  }

  QR_DEVICE std::byte* start_of(Cursor at, const Layout& layout, std::byte* data) const {
    return tile_.start(data, rank_at(at.turn)) + rank_at(at.turn) * layout.share_pitch;
  }

  static QR_DEVICE uint32_t offset_of(Cursor at) {
    return Raw::first_byte(at.pass * kThreads + threadIdx.x);
  }

  QR_DEVICE void fetch_input(Cursor at) {
    if (!loads_ahead_ || at.pass >= passes_) return;
    std::byte* const start = start_of(at, args_.ends.in, args_.in[channel_.rank]);
    QR_UNROLL
    for (int i = 0; i < Coder::kAtoms; ++i) {
      input_.atom[i] = load_at<Sharing::kPrivate, Atom>(start, offset_of(at), i * kLineBytes);
    }
  }

  QR_DEVICE void store(Cursor at, const Raw& raw) const {
    if (__builtin_expect(args_.ends.norm.residual == nullptr && is_regular(args_.ends.out, data_),
                         1)) {
      std::byte* const start = start_of(at, args_.ends.out, data_);
      QR_UNROLL
      for (int i = 0; i < Coder::kAtoms; ++i) {
        store_at<Sharing::kPrivate>(start, offset_of(at), i * kLineBytes, raw.atom[i]);
      }
      return;
    }
    store_any(args_, tile_.round(), rank_at(at.turn), offset_of(at), raw);
  }

  const Channel& channel_;
  const KernelArgs& args_;
  const TileLink& link_;
  const Stage stage_;
  const Tile tile_;
  std::byte* const data_;  // the output, if the stage stores
  const uint32_t passes_;
  const bool loads_ahead_;
  Raw input_;
  typename Wire::Packed packed_;
  Cursor wire_{0, 0};  // the next to fetch
};

}  // namespace qr::gpu
