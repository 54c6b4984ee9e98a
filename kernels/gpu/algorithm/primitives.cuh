// The primitives from which the exact algorithms are built, as in NCCL, over the LL or the Simple
// protocol. With `Sum = void`, values are copied and not reduced.
#pragma once

#include "kernels/gpu/device/sums.cuh"
#include "kernels/gpu/fusion/tile_io.cuh"
#include "kernels/gpu/protocol/exchange.h"

namespace qr::gpu {

template <class Sum, class ProtocolType, class ShapeType, class TilePrologue = Dense,
          class TileEpilogue = Dense>
class Primitives {
  using Raw = Packet<1>;
  static constexpr int kPackets = ShapeType::kPackets;
  static constexpr int kSources = ShapeType::kSources;
  // Under LL a rank sends to itself too, and short shares are padded.
  static constexpr bool kIsLl = ProtocolType::kIsLl;
  static constexpr bool kGathersOwnSum = kIsLl || TileEpilogue::kTakesWholeTile;
  static constexpr bool kOnlyRoot = std::is_same_v<Sum, RootsValue>;

 public:
  using Protocol = ProtocolType;

  QR_DEVICE Primitives(Context& context, Protocol& protocol)
      : context_(context),
        protocol_(protocol),
        rule_(context.call.rule),
        rank_(context.rank),
        world_(context.world) {}

  // Load → send to all.
  QR_DEVICE void send_input(const Tile& tile) const {
    if (!contributes()) return;
    constexpr int kBatch = kPackets * (kIsLl || TilePrologue::kIsCostly ? 1 : kSources);
    const TilePrologue prologue(context_, tile);
    passes<kBatch>(prologue.bytes(0), [&](uint32_t first) {
      Raw raw[kBatch];
      prologue.load(0, first, raw);
      protocol_.template send_to_all<Exchange::kInputs>(prologue.bytes(0), first, raw);
    });
  }

  // Load → send each share to its owner.
  QR_DEVICE void send_shares(const Tile& tile) const {
    if (!contributes()) return;
    const TilePrologue prologue(context_, tile);
    using Batch = std::conditional_t<TilePrologue::kIsCostly, Shape<kPackets, 1>,
                                     typename ShapeType::OfPeers>;
    each_peer_batch<Batch, !kIsLl>(tile, prologue, [&](uint32_t first, auto source_of) {
      Raw raw[Batch::kSources][Batch::kPackets];
      QR_UNROLL
      for (int i = 0; i < Batch::kSources; ++i) {
        if (source_of(i).size_bytes != 0) prologue.load(source_of(i).rank, first, raw[i]);
      }
      QR_UNROLL
      for (int i = 0; i < Batch::kSources; ++i) {
        const Source owner = source_of(i);
        if (owner.size_bytes == 0) continue;
        QR_UNROLL
        for (int j = 0; j < Batch::kPackets; ++j) {
          protocol_.send(owner.rank, owner.size_bytes, first + j * kThreads, raw[i][j]);
        }
      }
    });
  }

  // Receive → sum → store.
  template <Exchange kExchange>
  QR_DEVICE void sum_and_store(const Tile& tile) const {
    const uint32_t share = kExchange == Exchange::kShares ? rank_ : 0;
    const TileEpilogue epilogue(context_, tile);
    passes<kPackets>(tile.share_bytes(0), [&](uint32_t first) {
      Raw prefetched[1][kPackets];
      epilogue.prepare(0, first, prefetched[0]);
      Raw raw[1][kPackets];
      sum_sources<kExchange>(tile, share, first, raw[0]);
      store(epilogue, [](int) { return Source{0, 1}; }, first, raw, prefetched);
    });
    discard<kExchange>(tile.share_bytes(0));
  }

  // Receive → sum → send to all, and store.
  QR_DEVICE void sum_and_forward(const Tile& tile) const {
    // Skip this stage if the block was parked after sending its sums. Under LL, a peer that has
    // them all may be in its next call, and have overwritten the shares.
    if (kIsLl && context_.part.first_step != 0) return;
    const uint32_t size_bytes = tile.share_bytes(rank_);
    const TileEpilogue epilogue(context_, tile);
    passes<kPackets>(size_bytes, [&](uint32_t first) {
      Raw prefetched[kPackets];
      if constexpr (!kGathersOwnSum) epilogue.prepare(rank_, first, prefetched);
      Raw raw[kPackets];
      sum_sources<Exchange::kShares>(tile, rank_, first, raw);
      // For the same reason, all threads have their shares before the last sums go out. Some may
      // have sent theirs before the block was parked.
      if (kIsLl && context_.part.is_kept) context_.sync_ok();
      protocol_.template send_to_all<Exchange::kSums>(size_bytes, first, raw);
      if constexpr (!kGathersOwnSum) epilogue.store(rank_, first, raw, prefetched);
    });
    discard<Exchange::kShares>(size_bytes);
    if (kIsLl && context_.ok) context_.resume_step = 2;
  }

  // Receive → store each rank's share. The rank's own comes first: in an in-place call, a peer's
  // share may overwrite it.
  template <Exchange kExchange>
  QR_DEVICE void gather(const Tile& tile) const {
    constexpr bool kLoadsOwn = !kIsLl && kExchange != Exchange::kSums;
    if constexpr (kIsLl && kExchange == Exchange::kSums) await_later_sums();
    const TileEpilogue epilogue(context_, tile);
    constexpr bool kSkipsOwn = !kGathersOwnSum && !kLoadsOwn;
    using Batch = std::conditional_t<kSkipsOwn, typename ShapeType::OfPeers, ShapeType>;
    each_peer_batch<Batch, kSkipsOwn>(tile, epilogue, [&](uint32_t first, auto source_of) {
      Raw prefetched[Batch::kSources][Batch::kPackets];
      QR_UNROLL
      for (int i = 0; i < Batch::kSources; ++i) {
        if (source_of(i).size_bytes != 0) epilogue.prepare(source_of(i).rank, first, prefetched[i]);
      }
      Raw raw[Batch::kSources][Batch::kPackets];
      const auto peer_of = [&](int i) -> Source {
        return kLoadsOwn && source_of(i).rank == rank_ ? Source{rank_, 0} : source_of(i);
      };
      protocol_.template receive<kExchange>(first, peer_of, raw);
      if constexpr (kLoadsOwn) {
        if (source_of(0).rank == rank_) TilePrologue(context_, tile).load(rank_, first, raw[0]);
      }
      store(epilogue, source_of, first, raw, prefetched);
    });
    discard<kExchange>(tile.share_bytes(0));
  }

 private:
  QR_DEVICE bool contributes() const { return !kOnlyRoot || rank_ == context_.call.root; }

  // A peer may be parked before it has sent its sum, so all must be here before one is stored.
  QR_DEVICE void await_later_sums() const {
    QR_NO_UNROLL
    for (uint32_t lowest = kSources; lowest < world_; lowest += kSources) {
      Raw unused[kSources][kPackets];
      protocol_.template receive<Exchange::kSums>(
          threadIdx.x, [&](int i) { return Source{lowest + i, lowest + i < world_ ? 1U : 0U}; },
          unused);
    }
  }

  template <int kShares, int kCount, class Sources>
  QR_DEVICE void store(const TileEpilogue& epilogue, Sources source_of, uint32_t first,
                       Raw (&raw)[kShares][kCount], Raw (&prefetched)[kShares][kCount]) const {
    if (!protocol_.template may_store<!TileEpilogue::kWaitsForOtherBlocks>()) return;
    if constexpr (TileEpilogue::kTakesWholeTile) {
      epilogue.store_tile(source_of, raw, prefetched);
    } else {
      QR_UNROLL
      for (int i = 0; i < kShares; ++i) {
        if (source_of(i).size_bytes != 0)
          epilogue.store(source_of(i).rank, first, raw[i], prefetched[i]);
      }
    }
  }

  template <Exchange kExchange>
  QR_DEVICE void discard(uint32_t size_bytes) const {
    if constexpr (!kIsLl && !kOnlyRoot && kExchange == Exchange::kShares)
      protocol_.discard_shares(size_bytes);
  }

  template <int kCount, class Body>
  static QR_DEVICE void passes(uint32_t size_bytes, Body body) {
    each_pass<Raw, kCount>(kIsLl || TileEpilogue::kTakesWholeTile ? 0 : size_bytes, body);
  }

  // Calls `body(first, source_of)` for each pass over each batch of ranks' shares. Under Simple
  // every rank starts at itself, which spreads the load over the links.
  template <class Batch, bool kSkipsOwn, class Io, class Body>
  QR_DEVICE void each_peer_batch(const Tile& tile, const Io& io, Body body) const {
    QR_NO_UNROLL
    for (uint32_t distance = kSkipsOwn ? 1 : 0; distance < world_; distance += Batch::kSources) {
      const auto source_of = [&](int i) -> Source {
        if (distance + i >= world_) return {rank_, 0};
        if constexpr (kIsLl) return {distance + i, 1};
        const uint32_t peer = wrapped(rank_ + distance + i, world_);
        return {peer, io.bytes(peer)};
      };
      passes<Batch::kPackets>(tile.share_bytes(0), [&](uint32_t first) { body(first, source_of); });
    }
  }

  template <Exchange kExchange>
  QR_DEVICE void sum_sources(const Tile& tile, uint32_t share, uint32_t first,
                             Raw (&result)[kPackets]) const {
    constexpr bool kLoadsOwn =
        !kIsLl && !(TilePrologue::kIsCostly && kExchange == Exchange::kInputs);
    constexpr int kBatch = kOnlyRoot ? 1 : kSources;
    Raw own[kPackets];
    if constexpr (kLoadsOwn) {
      if (contributes()) TilePrologue(context_, tile).load(share, first, own);
    }
    Sum sums[kPackets];
    QR_UNROLL
    for (Sum& sum : sums) sum.start(rule_);

    const uint32_t end = kOnlyRoot ? context_.call.root + 1 : world_;
    QR_NO_UNROLL
    for (uint32_t lowest = kOnlyRoot ? context_.call.root : 0; lowest < end; lowest += kBatch) {
      const auto source_of = [&](int i) -> Source {
        const uint32_t source = lowest + i;
        if (source >= end || (source == rank_ && kLoadsOwn)) return {rank_, 0};
        return {source, kIsLl ? 1 : tile.share_bytes(share)};
      };
      Raw raw[kBatch][kPackets];
      protocol_.template receive<kExchange>(first, source_of, raw);
      with_adder<Sum>(rule_, [&](auto add) {
        QR_UNROLL
        for (int i = 0; i < kBatch; ++i) {
          if (lowest + i >= end) break;
          QR_UNROLL
          for (int j = 0; j < kPackets; ++j) {
            add(sums[j], kLoadsOwn && lowest + i == rank_ ? Raw(own[j]) : Raw(raw[i][j]));
          }
        }
      });
    }
    QR_UNROLL
    for (int j = 0; j < kPackets; ++j) result[j] = {{sums[j].finish(rule_)}};
  }

  Context& context_;
  Protocol& protocol_;
  const Rule rule_;
  const uint32_t rank_;
  const uint32_t world_;
};

}  // namespace qr::gpu
