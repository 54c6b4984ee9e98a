// The steps from which the algorithms are built, for any codec and either wire form.
#pragma once

#include "kernels/gpu/channel.cuh"
#include "kernels/gpu/link.h"
#include "kernels/gpu/tiles.cuh"

namespace qr::gpu {

template <class CodecType, class LinkType, class ShapeType>
class Steps {
  using Codec = CodecType;
  using Raw = typename Codec::Raw;
  using Wire = typename Codec::Wire;
  using Sum = typename Codec::Sum;
  static constexpr int kPackets = ShapeType::kPackets;
  static constexpr int kSources = ShapeType::kSources;
  // A lossy codec's raw packets are large, so fewer of them fit in the registers.
  static constexpr int kRawSources = Codec::kLossless ? kSources : 8 * kAtomBytes / Raw::kBytes;
  // If so, a rank is its own peer, and every share counts as whole.
  static constexpr bool kAlike = LinkType::kTreatsAllAlike;

 public:
  QR_DEVICE Steps(const Channel& channel, LinkType& link)
      : link_(link),
        rule_(channel.args.rule),
        rank_(channel.rank),
        world_(channel.world),
        staging_is_far_(channel.args.staging_is_far),
        in_(channel.args.in[rank_]),
        out_(channel.args.out[rank_]) {}

  // One-shot: load → encode → send to all.
  QR_DEVICE void send_input(const Tile& tile) const {
    constexpr int kBatch = kPackets * (LinkType::kOnePass ? 1 : kRawSources);
    const Span<> input = tile.share(in_, 0);
    passes<kBatch>(input.size_bytes(), [&](uint32_t first) {
      Raw raw[kBatch];
      input.load(first, raw);
      QR_UNROLL
      for (int j = 0; j < kBatch; ++j) {
        link_.template send_to_all<Codec, Exchange::kInputs>(
            input.size_bytes(), first + j * kThreads, Codec::encode(raw[j]));
      }
    });
  }

  // One-shot: receive → sum → store.
  QR_DEVICE void sum_inputs(const Tile& tile) const {
    passes<kPackets>(tile.share_bytes(0), [&](uint32_t first) {
      Sum sums[kPackets];
      sum_sources<Exchange::kInputs>(tile.share(in_, 0), first, sums);
      Raw raw[kPackets];
      QR_UNROLL
      for (int j = 0; j < kPackets; ++j) raw[j] = Codec::to_raw(sums[j], rule_);
      if (link_.may_store()) tile.share(out_, 0).store(first, raw);
    });
  }

  // Two-shot: load → encode → send each share to its owner.
  QR_DEVICE void send_shares(const Tile& tile) const {
    each_peer_batch<kRawSources>(tile, [&](uint32_t first, auto source_of) {
      Raw raw[kRawSources][kPackets];
      QR_UNROLL
      for (int i = 0; i < kRawSources; ++i) {
        if (source_of(i).raw_bytes != 0) tile.share(in_, source_of(i).rank).load(first, raw[i]);
      }
      QR_UNROLL
      for (int i = 0; i < kRawSources; ++i) {
        const Source owner = source_of(i);
        if (owner.raw_bytes == 0) continue;
        QR_UNROLL
        for (int j = 0; j < kPackets; ++j) {
          link_.template send<Codec>(owner.rank, owner.raw_bytes, first + j * kThreads,
                                     Codec::encode(raw[i][j]));
        }
      }
    });
  }

  // Two-shot: receive → sum → encode → send to all, and store what the others will decode.
  QR_DEVICE void sum_own_share(const Tile& tile) const {
    const uint32_t size_bytes = tile.share_bytes(rank_);
    passes<kPackets>(size_bytes, [&](uint32_t first) {
      Sum sums[kPackets];
      sum_sources<Exchange::kShares>(tile.share(in_, rank_), first, sums);
      Raw raw[kPackets];
      QR_UNROLL
      for (int j = 0; j < kPackets; ++j) {
        const Wire wire = Codec::to_wire(sums[j], rule_);
        link_.template send_to_all<Codec, Exchange::kSums>(size_bytes, first + j * kThreads, wire);
        raw[j] = Codec::decode(wire);
      }
      if (!kAlike && link_.may_store()) tile.share(out_, rank_).store(first, raw);
    });
    if constexpr (!LinkType::kOnePass) link_.template discard_shares<Codec>(size_bytes);
  }

  // Two-shot: receive → decode → store.
  QR_DEVICE void gather_sums(const Tile& tile) const {
    each_peer_batch<kSources>(tile, [&](uint32_t first, auto source_of) {
      Wire wires[kSources][kPackets];
      link_.template receive<Codec, Exchange::kSums>(first, source_of, wires);
      if (!link_.may_store()) return;
      QR_UNROLL
      for (int i = 0; i < kSources; ++i) {
        if (source_of(i).raw_bytes == 0) continue;
        Raw raw[kPackets];
        QR_UNROLL
        for (int j = 0; j < kPackets; ++j) raw[j] = Codec::decode(wires[i][j]);
        tile.share(out_, source_of(i).rank).store(first, raw);
      }
    });
  }

 private:
  template <int kCount, class Body>
  static QR_DEVICE void passes(uint32_t size_bytes, Body body) {
    each_pass<Raw, kCount>(LinkType::kOnePass ? 0 : size_bytes, body);
  }

  // Calls `body` for each pass over each batch of the peers' shares. Every rank starts with the
  // peer after itself, which spreads the load over the links.
  template <int kBatch, class Body>
  QR_DEVICE void each_peer_batch(const Tile& tile, Body body) const {
    QR_NO_UNROLL
    for (uint32_t distance = kAlike ? 0 : 1; distance < world_; distance += kBatch) {
      const auto source_of = [&](int i) -> Source {
        if (distance + i >= world_) return {rank_, 0};
        if constexpr (kAlike) return {distance + i, 1};
        const uint32_t ahead = rank_ + distance + i;
        const uint32_t peer = ahead < world_ ? ahead : ahead - world_;
        return {peer, tile.share_bytes(peer)};
      };
      passes<kPackets>(tile.share_bytes(0), [&](uint32_t first) { body(first, source_of); });
    }
  }

  template <Exchange kExchange>
  QR_DEVICE void sum_sources(const Span<>& own_span, uint32_t first, Sum (&sums)[kPackets]) const {
    // Every rank must get the same bits from one-shot, so there it quantizes its own input too.
    // It reads that back from staging, unless encoding again is cheaper.
    constexpr bool kOwnIsQuantized = !Codec::kLossless && kExchange == Exchange::kInputs;
    const bool reads_back = kAlike || (kOwnIsQuantized && !staging_is_far_);
    Raw own[kPackets];
    if constexpr (!kOwnIsQuantized && !kAlike) own_span.load(first, own);
    QR_UNROLL
    for (Sum& sum : sums) sum.start(rule_);

    QR_NO_UNROLL
    for (uint32_t lowest = 0; lowest < world_; lowest += kSources) {
      const auto source_of = [&](int i) -> Source {
        const uint32_t source = lowest + i;
        if (source >= world_ || (source == rank_ && !reads_back)) return {rank_, 0};
        return {source, kAlike ? 1 : own_span.size_bytes()};
      };
      Wire wires[kSources][kPackets];
      link_.template receive<Codec, kExchange>(first, source_of, wires);
      if constexpr (kOwnIsQuantized) {
        if (!reads_back && rank_ - lowest < kSources)
          encode_own(own_span, first, rank_ - lowest, wires);
      }
      Codec::with_adder(rule_, [&](auto add) {
        QR_UNROLL
        for (int i = 0; i < kSources; ++i) {
          if (lowest + i >= world_) break;
          QR_UNROLL
          for (int j = 0; j < kPackets; ++j) {
            if constexpr (Codec::kLossless) {
              add(sums[j], !kAlike && lowest + i == rank_ ? Wire(own[j]) : Wire(wires[i][j]));
            } else if (kOwnIsQuantized || lowest + i != rank_) {
              add(sums[j], wires[i][j]);
            }
          }
        }
      });
    }
    if constexpr (!Codec::kLossless && !kOwnIsQuantized) {
      QR_UNROLL
      for (int j = 0; j < kPackets; ++j) Codec::add_unquantized(sums[j], own[j]);
    }
  }

  static QR_DEVICE void encode_own(const Span<>& own_span, uint32_t first, uint32_t place,
                                   Wire (&wires)[kSources][kPackets]) {
    Raw own[kPackets];
    own_span.load(first, own);
    QR_UNROLL
    for (int j = 0; j < kPackets; ++j) {
      const Wire wire = Codec::encode(own[j]);
      QR_UNROLL
      for (uint32_t i = 0; i < kSources; ++i)
        wires[i][j] = i == place ? Wire(wire) : Wire(wires[i][j]);
    }
  }

  LinkType& link_;
  const Rule rule_;
  const uint32_t rank_;
  const uint32_t world_;
  const bool staging_is_far_;
  std::byte* const in_;
  std::byte* const out_;
};

}  // namespace qr::gpu
