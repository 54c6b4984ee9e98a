#include "kernels/select/route.h"

#include <algorithm>
#include <numeric>

#include "kernels/select/kernel_table.h"
#include "proto/shared/staging.h"

namespace qr {
namespace {

constexpr uint64_t kZeroCopyShareBytes = 32 * kKiB;
// A streamed kernel drains its loads after each tile.
constexpr uint64_t kStreamedZeroCopyShareBytes = 256 * kKiB;
// Up and down PCIe overlap only between a call's first and last steps. So its shares shrink
// until it has this many rounds, though not so far that fences and flags take most of a step.
constexpr uint64_t rounds_over_pcie(Algorithm how) { return how == Algorithm::kOneShot ? 8 : 24; }
constexpr uint64_t kLeastShareOverPcie = 8 * kKiB;
// On the CPU, a further thread pays for its wake-up if it gets this much of the message.
constexpr uint64_t kBytesPerThread = 512 * kKiB;
// Each socket adds a step to a call, which a message of this size hides.
constexpr uint64_t kSocketChainMinBytes = 512 * kKiB;

struct Choice {
  Algorithm algorithm;
  Protocol protocol;
};

bool is_zero_copy(const Plan& plan, const Call& call, bool in_group_buffers) {
  return in_group_buffers && !is_lossy(call.codec) && plan.link.maps_peer_buffers &&
         call.message_bytes(plan.world) >= plan.tuning.direct_min_bytes;
}

// The LL protocol has room for one tile a block.
bool fits_ll(const Plan& plan, const Call& call, uint64_t shares, uint64_t max_bytes) {
  return launches_inline(plan) && !is_lossy(call.codec) &&
         call.message_bytes(plan.world) <= max_bytes &&
         call.size_bytes() <= shares * ll_blocks(plan) * kLlShareBytes;
}

// The size of which a share must be a multiple for a kernel to fuse the norm, or 0 if none can.
// Tiles must hold whole rows, except in one-shot LL, whose blocks exchange their rows' squares.
uint64_t norm_granule(const Plan& plan, const Call& call, Choice choice) {
  if (call.norm == NormOutput::kNone || !launches_inline(plan)) return 0;
  if (!find_kernel(kernel_key(call, plan.world, choice.algorithm, choice.protocol, Fusion::kNorm)))
    return 0;
  const uint32_t row_bytes = call.columns * size_of(call.dtype);
  if (row_bytes % kChunkBytes != 0 || row_bytes / kChunkBytes > kNormRowChunks) return 0;
  if (choice.algorithm == Algorithm::kTwoShot) {
    // Such a kernel reads its own sum back from staging, which is slow across PCIe.
    if (plan.link.staging_is_remote) return 0;
    return row_bytes / std::gcd(row_bytes / kChunkBytes, plan.world);
  }
  if (choice.protocol != Protocol::kLl) return row_bytes;
  return call.size_bytes() / kChunkBytes <= kNormLlChunks ? kChunkBytes : 0;
}

Choice choose_reduction(const Plan& plan, const Call& call, bool in_group_buffers) {
  const Tuning& tuning = plan.tuning;
  const bool one_shot_allowed = plan.algorithm != Algorithm::kTwoShot;
  const bool two_shot_allowed = plan.algorithm != Algorithm::kOneShot;
  if (two_shot_allowed && is_zero_copy(plan, call, in_group_buffers))
    return {Algorithm::kTwoShot, Protocol::kZeroCopy};
  if (one_shot_allowed && fits_ll(plan, call, 1, tuning.one_shot_words_max_bytes)) {
    return {Algorithm::kOneShot, Protocol::kLl};
  }
  if (two_shot_allowed && fits_ll(plan, call, plan.world, tuning.two_shot_words_max_bytes)) {
    return {Algorithm::kTwoShot, Protocol::kLl};
  }
  uint64_t max_bytes = tuning.one_shot_tiles_max_bytes;
  if (norm_granule(plan, call, {Algorithm::kTwoShot, Protocol::kSimple}) != 0) {
    max_bytes = std::min(max_bytes, uint64_t{tuning.blocks} * kSmallTileBytes);
  }
  // With two ranks one-shot moves the same bytes and quantizes once instead of twice.
  const bool prefers_one_shot =
      call.size_bytes() <= max_bytes || (is_lossy(call.codec) && plan.world <= 2);
  const bool one_shot = !two_shot_allowed || (one_shot_allowed && prefers_one_shot);
  return {one_shot ? Algorithm::kOneShot : Algorithm::kTwoShot, Protocol::kSimple};
}

// On the peer link, one-shot sends the message out of the root W - 1 times. On the host link the
// root writes it only once.
bool broadcasts_in_two_shots(const Plan& plan, const Call& call) {
  if (plan.algorithm != Algorithm::kAuto) return plan.algorithm == Algorithm::kTwoShot;
  return plan.link.stages_on_gpus && plan.world > 2 &&
         call.size_bytes() > plan.tuning.one_shot_tiles_max_bytes;
}

Choice choose(const Plan& plan, const Call& call, bool in_group_buffers) {
  const bool is_broadcast = call.collective == Collective::kBroadcast;
  if (!is_broadcast && !is_sharded(call.collective))
    return choose_reduction(plan, call, in_group_buffers);
  if (is_zero_copy(plan, call, in_group_buffers)) return {Algorithm::kOneShot, Protocol::kZeroCopy};
  if (is_broadcast && broadcasts_in_two_shots(plan, call))
    return {Algorithm::kTwoShot, Protocol::kSimple};
  const uint64_t ll_max_bytes =
      std::max(plan.tuning.one_shot_words_max_bytes, plan.tuning.two_shot_words_max_bytes);
  return {Algorithm::kOneShot,
          fits_ll(plan, call, 1, ll_max_bytes) ? Protocol::kLl : Protocol::kSimple};
}

uint64_t largest_share_bytes(const Plan& plan, const Call& call, Choice choice) {
  if (choice.protocol == Protocol::kLl) return kLlShareBytes;
  if (choice.protocol == Protocol::kZeroCopy) {
    const bool may_stream =
        can_park(plan) && reduces(call.collective) && suits_streaming(plan, call, choice.protocol);
    return may_stream ? kStreamedZeroCopyShareBytes : kZeroCopyShareBytes;
  }
  // A tile that is written once and pulled by all peers may fill all W slots of a step.
  const bool is_single =
      choice.algorithm == Algorithm::kOneShot && !scatters(call.collective) && !plan.link.pushes;
  const uint64_t slots = is_single ? plan.world : 1;
  if (is_lossy(call.codec)) {
    // The local copy has room for one slot.
    return (plan.link.staging_is_remote ? 1 : slots) * codec_share_values(plan, call.codec) *
           size_of(call.dtype);
  }
  // Slabs stream through L2 and would evict a large ring before its shares are read.
  const uint64_t most = call.slabs > 1 && plan.link.stages_on_gpus ? 2 * kPassBytes : kNoLimit;
  return slots * std::min<uint64_t>(plan.tuning.share_bytes, most);
}

uint64_t grid_of(const Plan& plan, const Call& call, Protocol protocol) {
  const Tuning& tuning = plan.tuning;
  if (plan.backend == BackendKind::kCpu) {
    // Only the caller's thread may run its combiner. And in place, a thread's output of an unequal
    // reduce-scatter could overwrite another thread's input.
    if (call.combiner != 0 || (call.is_unequal && reduces(call.collective))) return 1;
    return std::clamp<uint64_t>(call.message_bytes(plan.world) / kBytesPerThread, 1, tuning.blocks);
  }
  if (protocol == Protocol::kLl) return ll_blocks(plan);
  if (protocol == Protocol::kZeroCopy) return std::min(tuning.blocks, tuning.direct_blocks);
  // Without a codec, half the blocks saturate PCIe, and the rest would only add flag traffic.
  const bool is_halved =
      plan.link.crosses_pcie && protocol == Protocol::kSimple && !is_lossy(call.codec);
  return is_halved && tuning.blocks >= 32 ? tuning.blocks / 2 : tuning.blocks;
}

// Below this a further block costs more in launch and handshake than it saves.
uint64_t smallest_share_bytes(const Call& call, Choice choice) {
  if (choice.protocol != Protocol::kLl) return 4 * kKiB;
  const bool is_fused = call.slabs != 0 || call.norm != NormOutput::kNone;
  return is_fused && choice.algorithm == Algorithm::kTwoShot ? kKiB : 2 * kKiB;
}

bool is_plain(const Call& call) {
  return !is_lossy(call.codec) && call.columns == 0 && call.slabs == 0;
}

bool fits_cpu_handshake(const Plan& plan, const Call& call, Choice choice) {
  return runs_inline_on_cpu(plan) && choice.algorithm == Algorithm::kOneShot &&
         choice.protocol == Protocol::kSimple && is_plain(call) &&
         !(call.is_unequal && call.collective == Collective::kAllToAll) &&
         call.size_bytes() * call.in_shares(plan.world) <= kBroadcastSlotBytes;
}

uint32_t sockets_of(const Plan& plan, const Call& call, Choice choice) {
  const bool suits = plan.sockets > 1 && call.collective == Collective::kAllReduce &&
                     choice.algorithm == Algorithm::kTwoShot &&
                     choice.protocol == Protocol::kSimple && is_plain(call) &&
                     has_exact_partial_sums(call) && call.size_bytes() >= kSocketChainMinBytes;
  return suits ? plan.sockets : 1;
}

}  // namespace

bool suits_streaming(const Plan& plan, const Call& call, Protocol protocol) {
  if (!launches_inline(plan) || plan.world == 1 || call.columns != 0 || call.is_unequal)
    return false;
  if (!plan.link.stages_on_gpus || plan.link.path != Path::kSelf) return true;
  // Within one GPU, the other kernels keep enough loads in flight for an all-reduce of two ranks,
  // and for a zero-copy call that is wide enough to be bound by memory.
  if (protocol == Protocol::kZeroCopy) return plan.world * plan.multiprocessors <= 32;
  return plan.world > 2 || is_sharded(call.collective);
}

Route route(const Plan& plan, const Call& call, bool in_group_buffers) {
  const Choice choice = choose(plan, call, in_group_buffers);
  if (fits_cpu_handshake(plan, call, choice)) {
    const auto size = static_cast<uint32_t>(call.size_bytes());
    return {Algorithm::kOneShot, Protocol::kLl, false, false, 1, size, size, 0, 1, 0};
  }
  const uint64_t shares_per_tile =
      choice.algorithm == Algorithm::kOneShot ? 1 : plan.world / sockets_of(plan, call, choice);
  const uint64_t grid = grid_of(plan, call, choice.protocol);
  // An empty call still has a tile, to carry its signature.
  const uint64_t bytes_per_rank =
      ceil_div(std::max<uint64_t>(call.size_bytes(), 1), shares_per_tile);

  uint64_t granule =
      is_lossy(call.codec) ? uint64_t{kCodecRowValues} * size_of(call.dtype) : kChunkBytes;
  uint64_t largest = largest_share_bytes(plan, call, choice);
  if (plan.link.staging_is_remote && can_park(plan) && choice.protocol == Protocol::kSimple) {
    const uint64_t parts = std::min<uint64_t>(
        ceil_div(rounds_over_pcie(choice.algorithm) * grid * largest, bytes_per_rank),
        ceil_div<uint64_t>(plan.tuning.share_bytes, kLeastShareOverPcie));
    largest = std::min(largest, round_up(largest / parts, granule));
  }
  const uint64_t norm_granule_bytes = norm_granule(plan, call, choice);
  const bool is_small = choice.protocol == Protocol::kLl || choice.algorithm == Algorithm::kOneShot;
  const uint64_t norm_tile = is_small ? kSmallTileBytes : kNormRowChunks * kChunkBytes;
  const uint64_t largest_norm_share = norm_granule_bytes == 0
                                          ? 0
                                          : std::min(largest, norm_tile / shares_per_tile) /
                                                norm_granule_bytes * norm_granule_bytes;
  const bool suits_norm = largest_norm_share != 0 && (choice.protocol != Protocol::kLl ||
                                                      bytes_per_rank <= grid * largest_norm_share);
  if (suits_norm) {
    granule = norm_granule_bytes;
    largest = largest_norm_share;
  }
  const uint64_t smallest = std::min(largest, smallest_share_bytes(call, choice));

  // The fewest rounds that hold the message, and then equal shares, so that blocks end together.
  const uint64_t rounds = ceil_div(bytes_per_rank, grid * largest);
  const uint64_t even = ceil_div(bytes_per_rank, grid * rounds);
  uint64_t share = round_up(std::max(even, std::min(smallest, bytes_per_rank)), granule);
  // With many rounds, whole passes matter more than an even last round.
  if (rounds > 2)
    share = std::min(largest, round_up(share, std::lcm<uint64_t>(granule, kPassBytes)));

  const uint64_t tiles = ceil_div(bytes_per_rank, share);
  const uint64_t blocks = std::min(grid, tiles);
  return {
      .algorithm = choice.algorithm,
      .protocol = choice.protocol,
      .suits_norm = suits_norm,
      .pushes = plan.link.pushes && choice.protocol == Protocol::kSimple,
      .blocks = static_cast<uint32_t>(blocks),
      .share_bytes = static_cast<uint32_t>(share),
      .tile_bytes = static_cast<uint32_t>(share * shares_per_tile),
      .share_stride = shares_per_tile > 1 ? static_cast<uint32_t>(share) : 0,
      .rounds = static_cast<uint32_t>(tiles / blocks),
      .longer_blocks = static_cast<uint32_t>(tiles % blocks),
  };
}

}  // namespace qr
