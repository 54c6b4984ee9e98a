// One stage of a lossy collective, as one loop: load, decode and add, then encode or store.
//
// Each of those steps takes hundreds of instructions for a run. With one copy of each they all stay
// in the instruction cache. The next runs are prefetched into shared memory meanwhile.
//
// A "wire" is one rank's encoded data in staging. In a "pass" each thread handles one run of every
// share, and a "turn" is one iteration within a pass: one share, or one wire to read.
#pragma once

#include "kernels/gpu/codec/refinement.cuh"
#include "kernels/gpu/device/addresses.cuh"
#include "kernels/gpu/fusion/tile_io.cuh"

namespace qr::gpu {

// What a stage does with a tile. In each pass a thread takes one run from each of `shares` shares,
// starting at rank `origin`'s.
struct Stage {
  uint32_t origin;
  uint32_t shares;
  uint32_t wires = 0;  // how many it decodes for each share, from consecutive ranks
  bool loads = false;
  bool sums = false;
  bool sends = false;  // encodes the result into staging; if false, stores it to the output
  uint32_t block = 0;
  uint32_t round = 0;
  uint32_t first_column = 0;  // of the tile, if the call has column scales
  uint32_t passes = 0;        // how many this thread makes; the same for its whole warp
  // The fast paths: every share is complete, aligned and contiguous, and nothing is fused.
  bool loads_plainly = false;
  bool stores_plainly = false;
  Addresses sources{};  // what a pass prefetches: each plainly loaded input, then each wire
  Addresses targets{};
  uint32_t copies = 1;              // how many consecutive targets get each encoded run
  std::byte* local_copy = nullptr;  // if not null, also gets each encoded run

  QR_DEVICE uint32_t rank_at(uint32_t turn, uint32_t world) const {
    return wrapped(origin + turn, world);
  }
};

// The slow paths, for any layout and fusion. Out of line, they take no registers from the main
// loop.
template <int kAtoms>
QR_COLD Packet<kAtoms> load_any(const KernelArgs& args, uint32_t block, uint32_t round,
                                uint32_t share, uint32_t at) {
  const Any io(args.call, rank_of_this_block(args.group), Tile::divided(args.call, block, round));
  constexpr int kBatch = 4;
  Packet<kAtoms> run{};
  QR_NO_UNROLL
  for (int done = 0; done < kAtoms; done += kBatch) {
    Packet<1> atoms[kBatch];
    io.input().load(
        share, io.bytes(share), [=](int i) { return at + (done + i) * kLineBytes; }, atoms);
    // Shift the batch into the run: a dynamic index would move the run out of registers.
    QR_UNROLL
    for (int i = 0; i < kAtoms; ++i) {
      run.atom[i] =
          i + kBatch < kAtoms ? run.atom[(i + kBatch) % kAtoms] : atoms[i % kBatch].atom[0];
    }
  }
  return run;
}

template <int kAtoms>
QR_COLD void store_any(const KernelArgs& args, uint32_t block, uint32_t round, uint32_t share,
                       uint32_t at, Packet<kAtoms> run) {
  const Any io(args.call, rank_of_this_block(args.group), Tile::divided(args.call, block, round));
  Packet<1> atoms[kAtoms];
  QR_UNROLL
  for (int i = 0; i < kAtoms; ++i) atoms[i].atom[0] = run.atom[i];
  const AnyStore output = io.output();
  each_in_turn(atoms, [&](int i, const Atom& atom) {
    Packet<1> one[1] = {{{atom}}};
    output.store(share, io.bytes(share), [=](int) { return at + i * kLineBytes; }, one);
    return atom;
  });
}

template <Codec kCodec, int kValueBytes, bool kIsRefined>
class StageLoop {
  using Coder = Lossy<kCodec, kValueBytes, kIsRefined>;
  using Wire = LossyWire<bits_of(kCodec)>;
  using Raw = typename Coder::Raw;
  static constexpr int kAtoms = Coder::kAtoms;
  static constexpr uint32_t kAhead = vendor::kPrefetchBytes / (kAtoms * kPassBytes);  // runs

 public:
  QR_DEVICE StageLoop(const KernelArgs& args, const Stage& stage)
      : args_(args),
        stage_(stage),
        items_(stage.shares * (stage.wires + (stage.loads_plainly ? 1 : 0))),
        inputs_(stage.loads_plainly ? stage.shares : 0) {}

  QR_DEVICE void run() {
    const Coder coder(args_);
    QR_NO_UNROLL
    for (uint32_t i = 0; i < kAhead; ++i) refill();
    QR_NO_UNROLL
    for (Cursor at{0, 0}; at.pass < stage_.passes; at = at.next(stage_.shares)) {
      const auto refinement = refinement_at(at, coder);
      LossySum sum{};
      if (stage_.loads) {
        sum.values = coder.widen(load(at));
        refinement.after_load(sum.values);
        // A rank adds its own part of the share without quantizing it.
        if (stage_.sums) coder.weigh(sum);
      }
      QR_NO_UNROLL
      for (uint32_t i = 0; i < stage_.wires; ++i) {
        await_copies<kAhead - 1>();
        const EncodedRun encoded = Wire::unpack(oldest());
        refill();
        coder.add(sum, encoded, stage_.sums);
      }
      if (stage_.sums) coder.finish(sum, refinement.scales());
      if (stage_.sends) {
        const EncodedRun encoded = coder.encode(sum.values);
        send(at, encoded);
        refinement.after_send(sum.values, encoded,
                              stage_.sums ? carry_per_lost_sum(args_.call.rule) : 1);
      } else {
        if (!stage_.sums) coder.keep_in_range(sum);
        refinement.before_store(sum.values, sum.ceiling * (stage_.sums ? 2 : kBlockCeiling),
                                stage_.loads);
        store(at, coder.narrow(sum.values));
      }
    }
  }

 private:
  struct Cursor {
    uint32_t pass;
    uint32_t turn;

    QR_DEVICE Cursor next(uint32_t turns) const {
      return turn + 1 < turns ? Cursor{pass, turn + 1} : Cursor{pass + 1, 0};
    }
    QR_DEVICE uint32_t offset() const { return Raw::first_byte(pass * kThreads + threadIdx.x); }
  };

  // The oldest prefetched run. Each thread has its own column of shared memory, in which a run's
  // atoms lie kThreads apart.
  QR_DEVICE Atom* oldest() const {
    return shared_atoms() + (threadIdx.y * kAhead + entry_) * kAtoms * kThreads + threadIdx.x;
  }

  // Prefetches the next run over the oldest, which must have been read. In a pass, the inputs come
  // before the wires.
  QR_DEVICE void refill() {
    std::byte* const source = stage_.sources.of(next_.turn);
    if (next_.pass < stage_.passes && next_.turn < inputs_) {
      QR_UNROLL
      for (int i = 0; i < kAtoms; ++i) {
        start_copy_at<Sharing::kPrivate, Atom>(oldest() + i * kThreads, source, next_.offset(),
                                               i * kLineBytes);
      }
    } else if (next_.pass < stage_.passes && stage_.wires != 0) {
      Wire::start_read(source, next_.pass, oldest());
    }
    commit_copies();
    next_ = next_.next(items_);
    entry_ = (entry_ + 1) % kAhead;
  }

  QR_DEVICE uint32_t share_of(Cursor at) const {
    return stage_.rank_at(at.turn, args_.group.world);
  }

  QR_DEVICE auto refinement_at(Cursor at, const Coder& coder) const {
    if constexpr (kIsRefined) {
      return Refinement<Coder, kValueBytes>(
          args_, coder, Tile::divided(args_.call, stage_.block, stage_.round), stage_.first_column,
          share_of(at), at.pass * kThreads + threadIdx.x);
    } else {
      return NoRefinement<kValueBytes>();
    }
  }

  QR_DEVICE Raw load(Cursor at) {
    if (__builtin_expect(!stage_.loads_plainly, 0))
      return load_any<kAtoms>(args_, stage_.block, stage_.round, share_of(at), at.offset());
    await_copies<kAhead - 1>();
    Raw raw;
    QR_UNROLL
    for (int i = 0; i < kAtoms; ++i) raw.atom[i] = oldest()[i * kThreads];
    refill();
    return raw;
  }

  QR_DEVICE void send(Cursor at, const EncodedRun& encoded) const {
    const auto packed = Wire::pack(encoded);
    uint32_t copy = 0;
    QR_NO_UNROLL
    do {
      Wire::write(stage_.targets.of(at.turn + copy), at.pass, packed);
    } while (++copy < stage_.copies);
    if (stage_.local_copy != nullptr) Wire::write(stage_.local_copy, at.pass, packed);
  }

  QR_DEVICE void store(Cursor at, const Raw& raw) const {
    if (__builtin_expect(!stage_.stores_plainly, 0))
      return store_any(args_, stage_.block, stage_.round, share_of(at), at.offset(), raw);
    std::byte* const start = stage_.targets.of(at.turn);
    QR_UNROLL
    for (int i = 0; i < kAtoms; ++i)
      store_at<Sharing::kPrivate>(start, at.offset(), i * kLineBytes, raw.atom[i]);
  }

  const KernelArgs& args_;
  const Stage stage_;
  const uint32_t items_;   // runs that a pass prefetches
  const uint32_t inputs_;  // how many of those are inputs, and not wires
  Cursor next_{0, 0};
  uint32_t entry_ = 0;
};

}  // namespace qr::gpu
