// The collectives on group buffers, with no staging. Rank r reads share r of every input. It keeps
// each, or sums them; and in an all-reduce it writes the sum into every output. Nobody else touches
// that share, so that works in place.
#pragma once

#include "kernels/gpu/channel/wait.cuh"
#include "kernels/gpu/device/sums.cuh"
#include "kernels/gpu/protocol/tiles.cuh"

namespace qr::gpu {

// A `Sum` of void keeps.
template <class Sum, class Shape>
struct ZeroCopy {
  static QR_DEVICE void run(Channel& channel) {
    QR_SHARED(of_blocks, Places[kMaxPackedBlocks]);
    Places& places = of_blocks[threadIdx.y];
    if (!entry_barrier(channel, places)) return withdraw_handshake(channel);
    QR_NO_UNROLL
    for (uint32_t round = 0; round < channel.args.route.tiles_of(this_block()); ++round) {
      if constexpr (std::is_void_v<Sum>) {
        copy_shares(channel, places, Tile::undivided(channel.args, round));
      } else {
        reduce_own_share(channel, places, Tile(channel.args, round));
      }
    }
    if (!channel.waits()) return;
    // The call is complete only when the peers have read this rank's input and written its output.
    publish_step(channel);
    await_step(channel);
    if (!channel.ok) withdraw_step(channel);
  }

 private:
  using Raw = Packet<1>;
  static constexpr int kPackets = Shape::kPackets;
  static constexpr int kSources = Shape::kSources;

  struct Places {
    std::byte* in[kMaxGpuRanks];
    std::byte* out[kMaxGpuRanks];
  };

  // Waits until every rank's input is ready, and learns where the inputs and outputs lie.
  static QR_DEVICE bool entry_barrier(Channel& channel, Places& places) {
    uint64_t offset = 0;
    if (channel.waits()) {
      // Pairs with the peers' acquire below. Stream order makes the input visible to this kernel,
      // and only a release at system scope passes that on to another GPU.
      channel.send_handshake<true>();
      // After a long wait for one peer, another may have withdrawn its handshake.
      do {
        channel.has_stalled = false;
        offset = await_handshake<true>(channel);
      } while (!all_of_block(!channel.has_stalled || !channel.ok));
    }
    const HandshakeWord mine = HandshakeWord::of_this_thread();
    if (mine.exists(channel.world)) {
      if (mine.word == kInOffsetWord) {
        places.in[mine.peer] =
            channel.args.in[mine.peer] + offset + channel.rank * channel.args.ends.in.share_pitch;
      }
      if (mine.word == kOutOffsetWord) places.out[mine.peer] = channel.args.out[mine.peer] + offset;
    }
    if (!channel.agree()) return false;
    admit_next_kernel();
    return true;
  }

  // A rank that gives up may use its buffers again, so a late peer must not start on them. The
  // signature stays, for the report of a mismatch.
  static QR_DEVICE void withdraw_handshake(const Channel& channel) {
    const HandshakeWord mine = HandshakeWord::of_this_thread();
    if (!mine.exists(channel.world) || mine.word != kOutOffsetWord) return;
    store_relaxed(channel.handshake(mine.peer, channel.rank) + mine.word, 0);
  }

  // Nor may a peer that has started call its result good: it may read this rank's next input. For
  // the thread that has waited for that peer in vain.
  static QR_DEVICE void withdraw_step(const Channel& channel) {
    store_relaxed(&channel.mailbox(threadIdx.x).steps[channel.rank], channel.steps - 1);
  }

  static QR_DEVICE void copy_shares(const Channel& channel, const Places& places,
                                    const Tile& tile) {
    const KernelArgs& args = channel.args;
    const bool only_root = args.collective == Collective::kBroadcast;
    QR_NO_UNROLL
    for (uint32_t i = 0, from = only_root ? args.root : channel.rank; i < args.ends.out.shares;
         ++i) {
      std::byte* const to = places.out[channel.rank] + from * args.ends.out.share_pitch;
      each_pass<Raw, kPackets>(tile.size_bytes(), [&](uint32_t first) {
        Raw raw[kPackets];
        tile.share<Sharing::kBuffer>(places.in[from], 0).load(first, raw);
        if (to != places.in[from]) tile.share<Sharing::kBuffer>(to, 0).store(first, raw);
      });
      from = from + 1 == channel.world ? 0 : from + 1;
    }
  }

  static QR_DEVICE void reduce_own_share(const Channel& channel, const Places& places,
                                         const Tile& tile) {
    const Rule rule = channel.args.rule;
    each_pass<Raw, kPackets>(tile.share_bytes(channel.rank), [&](uint32_t first) {
      Sum sums[kPackets];
      QR_UNROLL
      for (auto& sum : sums) sum.start(rule);

      QR_NO_UNROLL
      for (uint32_t lowest = 0; lowest < channel.world; lowest += kSources) {
        Raw raw[kSources][kPackets];
        const auto input = [&](int i) {
          return tile.share<Sharing::kBuffer>(places.in[lowest + i], channel.rank);
        };
        QR_UNROLL
        for (int i = 0; i < kSources && lowest + i < channel.world; ++i)
          input(i).load_aligned(first, raw[i]);
        QR_UNROLL
        for (int i = 0; i < kSources && lowest + i < channel.world; ++i)
          input(i).load_rest(first, raw[i]);
        with_adder<Sum>(rule, [&](auto add) {
          QR_UNROLL
          for (int i = 0; i < kSources && lowest + i < channel.world; ++i) {
            QR_UNROLL
            for (int j = 0; j < kPackets; ++j) add(sums[j], raw[i][j]);
          }
        });
      }

      Raw result[kPackets];
      QR_UNROLL
      for (int j = 0; j < kPackets; ++j) result[j] = {{sums[j].finish(rule)}};
      const uint32_t outputs = channel.args.route.share_step != 0 ? channel.world : 1;
      QR_NO_UNROLL
      for (uint32_t i = 0, to = channel.rank; i < outputs; ++i) {
        tile.share<Sharing::kBuffer>(places.out[to], channel.rank).store(first, result);
        to = to + 1 == channel.world ? 0 : to + 1;
      }
    });
  }
};

}  // namespace qr::gpu
