// Two-shot on group buffers, with no staging: rank r reads share r of every input and writes the
// sum into every output. Nobody else touches that share, so it works in place.
#pragma once

#include "kernels/gpu/exact.cuh"
#include "kernels/gpu/tiles.cuh"
#include "kernels/gpu/wait.cuh"

namespace qr::gpu {

template <class Sum, class Shape>
struct Direct {
  static QR_DEVICE void run(Channel& channel) {
    __shared__ Places of_blocks[kMaxPackedBlocks];
    Places& places = of_blocks[threadIdx.y];
    if (!meet(channel, places)) return;
    QR_NO_UNROLL
    for (uint32_t round = 0; round < channel.args.route.tiles_of(this_block()); ++round) {
      reduce_own_share(channel, places, Tile(channel.args, round));
    }
    if (!channel.waits()) return;
    // The call is complete only when the peers have read this rank's input and written its output.
    publish_step(channel);
    await_step(channel);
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
  static QR_DEVICE bool meet(Channel& channel, Places& places) {
    uint64_t offset = 0;
    if (channel.waits()) {
      // This kernel has written nothing yet, and the end of the work before it has released the
      // input. So the greeting needs no fence, which would take as long as a small call.
      channel.greet();
      offset = await_greeting<true>(channel);
    }
    const GreetingWord mine = GreetingWord::of_this_thread();
    if (mine.exists(channel.world)) {
      if (mine.word == kInOffsetWord) places.in[mine.peer] = channel.args.in[mine.peer] + offset;
      if (mine.word == kOutOffsetWord) places.out[mine.peer] = channel.args.out[mine.peer] + offset;
    }
    if (!channel.agree()) return false;
    admit_next_kernel();
    return true;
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
      QR_NO_UNROLL
      for (uint32_t i = 0, to = channel.rank; i < channel.world; ++i) {
        tile.share<Sharing::kBuffer>(places.out[to], channel.rank).store(first, result);
        to = to + 1 == channel.world ? 0 : to + 1;
      }
    });
  }
};

}  // namespace qr::gpu
