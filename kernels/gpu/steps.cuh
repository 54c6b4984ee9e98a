// The steps from which the algorithms are built, for exact values and either wire form.
#pragma once

#include "kernels/gpu/channel.cuh"
#include "kernels/gpu/exact.cuh"
#include "kernels/gpu/link.h"
#include "kernels/gpu/tiles.cuh"

namespace qr::gpu {

template <class Sum, class LinkType, class ShapeType>
class Steps {
  using Raw = Packet<1>;
  static constexpr int kPackets = ShapeType::kPackets;
  static constexpr int kSources = ShapeType::kSources;
  // If so, a rank is its own peer, and every share counts as whole.
  static constexpr bool kAlike = LinkType::kOnePass;

 public:
  using Link = LinkType;

  QR_DEVICE Steps(const Channel& channel, Link& link)
      : link_(link),
        rule_(channel.args.rule),
        rank_(channel.rank),
        world_(channel.world),
        in_(channel.args.in[rank_]),
        out_(channel.args.out[rank_]) {}

  // One-shot: load → send to all.
  QR_DEVICE void send_input(const Tile& tile) const {
    constexpr int kBatch = kPackets * (kAlike ? 1 : kSources);
    const Span<> input = tile.share(in_, 0);
    passes<kBatch>(input.size_bytes(), [&](uint32_t first) {
      Raw raw[kBatch];
      input.load(first, raw);
      QR_UNROLL
      for (int j = 0; j < kBatch; ++j) {
        link_.template send_to_all<Exchange::kInputs>(input.size_bytes(), first + j * kThreads,
                                                      raw[j]);
      }
    });
  }

  // One-shot: receive → sum → store.
  QR_DEVICE void sum_inputs(const Tile& tile) const {
    passes<kPackets>(tile.share_bytes(0), [&](uint32_t first) {
      Raw raw[kPackets];
      sum_sources<Exchange::kInputs>(tile.share(in_, 0), first, raw);
      if (link_.may_store()) tile.share(out_, 0).store(first, raw);
    });
  }

  // Two-shot: load → send each share to its owner.
  QR_DEVICE void send_shares(const Tile& tile) const {
    each_peer_batch(tile, [&](uint32_t first, auto source_of) {
      Raw raw[kSources][kPackets];
      QR_UNROLL
      for (int i = 0; i < kSources; ++i) {
        if (source_of(i).size_bytes != 0) tile.share(in_, source_of(i).rank).load(first, raw[i]);
      }
      QR_UNROLL
      for (int i = 0; i < kSources; ++i) {
        const Source owner = source_of(i);
        if (owner.size_bytes == 0) continue;
        QR_UNROLL
        for (int j = 0; j < kPackets; ++j) {
          link_.send(owner.rank, owner.size_bytes, first + j * kThreads, raw[i][j]);
        }
      }
    });
  }

  // Two-shot: receive → sum → send to all, and store.
  QR_DEVICE void sum_own_share(const Tile& tile) const {
    const uint32_t size_bytes = tile.share_bytes(rank_);
    passes<kPackets>(size_bytes, [&](uint32_t first) {
      Raw raw[kPackets];
      sum_sources<Exchange::kShares>(tile.share(in_, rank_), first, raw);
      QR_UNROLL
      for (int j = 0; j < kPackets; ++j) {
        link_.template send_to_all<Exchange::kSums>(size_bytes, first + j * kThreads, raw[j]);
      }
      if (!kAlike && link_.may_store()) tile.share(out_, rank_).store(first, raw);
    });
    if constexpr (!kAlike) link_.discard_shares(size_bytes);
  }

  // Two-shot: receive → store.
  QR_DEVICE void gather_sums(const Tile& tile) const {
    each_peer_batch(tile, [&](uint32_t first, auto source_of) {
      Raw raw[kSources][kPackets];
      link_.template receive<Exchange::kSums>(first, source_of, raw);
      if (!link_.may_store()) return;
      QR_UNROLL
      for (int i = 0; i < kSources; ++i) {
        if (source_of(i).size_bytes != 0) tile.share(out_, source_of(i).rank).store(first, raw[i]);
      }
    });
  }

 private:
  template <int kCount, class Body>
  static QR_DEVICE void passes(uint32_t size_bytes, Body body) {
    each_pass<Raw, kCount>(kAlike ? 0 : size_bytes, body);
  }

  // Calls `body` for each pass over each batch of the peers' shares. Every rank starts with the
  // peer after itself, which spreads the load over the links.
  template <class Body>
  QR_DEVICE void each_peer_batch(const Tile& tile, Body body) const {
    QR_NO_UNROLL
    for (uint32_t distance = kAlike ? 0 : 1; distance < world_; distance += kSources) {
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
  QR_DEVICE void sum_sources(const Span<>& own_span, uint32_t first,
                             Raw (&result)[kPackets]) const {
    Raw own[kPackets];
    if constexpr (!kAlike) own_span.load(first, own);
    Sum sums[kPackets];
    QR_UNROLL
    for (Sum& sum : sums) sum.start(rule_);

    QR_NO_UNROLL
    for (uint32_t lowest = 0; lowest < world_; lowest += kSources) {
      const auto source_of = [&](int i) -> Source {
        const uint32_t source = lowest + i;
        if (source >= world_ || (source == rank_ && !kAlike)) return {rank_, 0};
        return {source, kAlike ? 1 : own_span.size_bytes()};
      };
      Raw raw[kSources][kPackets];
      link_.template receive<kExchange>(first, source_of, raw);
      with_adder<Sum>(rule_, [&](auto add) {
        QR_UNROLL
        for (int i = 0; i < kSources; ++i) {
          if (lowest + i >= world_) break;
          QR_UNROLL
          for (int j = 0; j < kPackets; ++j) {
            add(sums[j], !kAlike && lowest + i == rank_ ? Raw(own[j]) : Raw(raw[i][j]));
          }
        }
      });
    }
    QR_UNROLL
    for (int j = 0; j < kPackets; ++j) result[j] = {{sums[j].finish(rule_)}};
  }

  Link& link_;
  const Rule rule_;
  const uint32_t rank_;
  const uint32_t world_;
  std::byte* const in_;
  std::byte* const out_;
};

}  // namespace qr::gpu
