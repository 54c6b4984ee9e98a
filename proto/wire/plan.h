// A group's plan, which the daemon settles, and the route that it gives each call.
#pragma once

#include <cstdint>

#include "proto/base/limits.h"
#include "proto/wire/call.h"
#include "proto/wire/types.h"

namespace qr {

inline constexpr uint64_t kNoLimit = kMaxMessageBytes;

// The part of a plan that depends on the machine's speed. Sizes are of one rank's message.
struct Tuning {
  uint64_t one_shot_words_max_bytes;  // one-shot, flag in the data, up to this size
  uint64_t two_shot_words_max_bytes;  // then two-shot, flag in the data
  uint64_t one_shot_tiles_max_bytes;  // then one-shot in tiles; beyond it, two-shot in tiles
  uint64_t direct_min_bytes;          // group buffers are read in place from this size
  uint64_t codec_min_bytes;           // the group's codec pays from this size
  uint32_t blocks;                    // thread blocks a rank; 1 on the CPU
  uint32_t share_bytes;               // the most that a block sends one peer in one step
  uint32_t direct_blocks;  // of `blocks`, for group buffers, which have no staging to wait for
  // Peers write what goes to all into each rank's staging, so that no rank reads across the link.
  // It follows from the topology, and is no part of a tuning file.
  uint32_t pushes = 0;
};
static_assert(sizeof(Tuning) == 56);

Result<> validate(const Tuning& tuning);

// Why a plan is slower than the one that its ranks would otherwise get.
enum class Fallback : uint8_t {
  kNone,
  kHiddenGpu,        // the daemon cannot see a rank's GPU: inline, on the host link
  kUnorderedWrites,  // a peer's flag could overtake its data: the host link
  kFailedProbe,      // a rank could not map or reach a peer's staging: the host link
  kNoBlocks,         // other groups hold the GPU's thread blocks: the daemon executor
  kNoPeerAccess,     // the driver says that a GPU cannot reach another: the host link
};

// Writer: the daemon, which sends every rank a copy.
struct Plan {
  uint32_t world;
  BackendKind backend;
  Executor executor;
  LinkKind link;
  Algorithm algorithm;  // kAuto: by size
  Codec codec;          // what Codec::kAuto stands for
  uint8_t lossy_forbidden;
  uint8_t link_is_fixed;  // asked for by name, so a failed probe is an error
  Fallback fallback;
  uint32_t multiprocessors;  // inline executor: that one rank's kernel may occupy
  uint64_t bounce_bytes;     // daemon executor: plain pointers pass through a buffer of this size
  uint64_t first_counter;    // where device counters start
  uint64_t takeover_max_bytes;  // beyond it, NCCL or RCCL is expected to be faster
  Tuning tuning;
};
static_assert(sizeof(Plan) == 96);

enum class Protocol : uint8_t {
  kLl,        // through staging, with a flag inside each word
  kSimple,    // through staging, a tile and then its flag
  kZeroCopy,  // peers' buffers are read and written in place
};

// What a warp moves in one access. Shares are multiples of it.
inline constexpr uint32_t kChunkBytes = 512;

// The largest tile of a fused step in the LL protocol, and of a norm in one-shot.
inline constexpr uint32_t kSmallTileBytes = 16 * kKiB;

// The limits of Route::suits_norm.
inline constexpr uint32_t kNormRowChunks = 64;   // also of a tile
inline constexpr uint32_t kNormLlChunks = 2048;  // of the whole message

// Where input or output has a share for each rank, a tile is the same stretch of each of them.
struct Route {
  Algorithm algorithm;  // one-shot for every collective that has a single exchange
  Protocol protocol;
  bool suits_norm;  // a norm can be done on the tiles as they are stored
  uint32_t blocks;
  uint32_t share_bytes;  // of input; a tile is one share in one-shot and W shares in two-shot
  uint32_t tile_bytes;
  uint32_t share_step;  // from one rank's share of a tile to the next's: 0 in one-shot
  // Tiles go to the blocks in turn: each has `rounds`, and the first `longer_blocks` one more.
  uint32_t rounds;
  uint32_t longer_blocks;

  // Tiles move through a pipeline, so the last ones take further steps to come out.
  constexpr uint32_t lag() const {
    if (protocol == Protocol::kZeroCopy) return 0;
    return algorithm == Algorithm::kOneShot ? 1 : 2;
  }
  constexpr uint32_t tiles_of(uint32_t block) const {
    return rounds + (block < longer_blocks ? 1 : 0);
  }
  constexpr uint32_t steps() const { return tiles_of(0) + lag(); }
};

// The same on every rank for calls with equal signatures. `shared` says that input and output lie
// in group buffers.
Route route(const Plan& plan, const Call& call, bool shared);

// The codec that Codec::kAuto stands for in this call.
Codec automatic_codec(const Plan& plan, const Call& call);

Result<> check_policy(const Plan& plan, const Call& call);

// Whether each rank maps its peers' group buffers, and not just its own.
constexpr bool maps_peer_buffers(const Plan& plan) {
  return plan.link == LinkKind::kPeer || plan.backend == BackendKind::kCpu;
}

}  // namespace qr
