#include "proto/wire/plan.h"

#include <algorithm>
#include <numeric>

#include "proto/base/error.h"
#include "proto/shared/staging.h"
#include "proto/wire/names.h"

namespace qr {
namespace {

// What a block's threads move in one access each.
constexpr uint64_t kPassBytes = 4 * kKiB;
constexpr uint64_t kZeroCopyShareBytes = 32 * kKiB;

struct Choice {
  Algorithm algorithm;
  Protocol protocol;
};

bool is_zero_copy(const Plan& plan, const Call& call, bool shared) {
  return shared && !is_lossy(call.codec) && maps_peer_buffers(plan) &&
         call.message_bytes(plan.world) >= plan.tuning.direct_min_bytes;
}

// The LL protocol has room for one tile a block.
bool fits_ll(const Plan& plan, const Call& call, uint64_t shares, uint64_t max_bytes) {
  return has_ll_protocol(plan) && !is_lossy(call.codec) &&
         call.message_bytes(plan.world) <= max_bytes &&
         call.size_bytes() <= shares * plan.tuning.blocks * kLlShareBytes;
}

// The calls for which GPUs have a kernel that also normalizes.
bool has_fusible_norm(const Plan& plan, const Call& call) {
  const uint64_t row_bytes = uint64_t{call.columns} * size_of(call.dtype);
  return call.norm != NormOutput::kNone && has_ll_protocol(plan) && !is_lossy(call.codec) &&
         call.dtype <= Dtype::kBf16 && (plan.world == 2 || plan.world == 4 || plan.world == 8) &&
         row_bytes % kChunkBytes == 0 && row_bytes / kChunkBytes <= kNormRowChunks;
}

// The least share that lets a norm work on the tiles, or 0 if none does. They must hold whole rows,
// except in one-shot's LL protocol.
uint64_t norm_granule(const Plan& plan, const Call& call, Choice choice) {
  if (!has_fusible_norm(plan, call)) return 0;
  const uint32_t row_bytes = call.columns * size_of(call.dtype);
  if (choice.algorithm == Algorithm::kTwoShot) {
    // A rank reads its own sum back from staging.
    return plan.link == LinkKind::kPeer ? row_bytes / std::gcd(row_bytes / kChunkBytes, plan.world)
                                        : 0;
  }
  if (choice.protocol != Protocol::kLl) return row_bytes;
  return call.size_bytes() / kChunkBytes <= kNormLlChunks ? kChunkBytes : 0;
}

Choice choose_reduction(const Plan& plan, const Call& call, bool shared) {
  const Tuning& tuning = plan.tuning;
  const bool one_shot_allowed = plan.algorithm != Algorithm::kTwoShot;
  const bool two_shot_allowed = plan.algorithm != Algorithm::kOneShot;
  if (two_shot_allowed && is_zero_copy(plan, call, shared))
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

// One-shot sends the whole message down each of the root's peer links. On the host link it crosses
// the root's just once.
bool broadcasts_in_two_shots(const Plan& plan, const Call& call) {
  if (plan.algorithm != Algorithm::kAuto) return plan.algorithm == Algorithm::kTwoShot;
  return plan.link == LinkKind::kPeer && plan.world > 2 &&
         call.size_bytes() > plan.tuning.one_shot_tiles_max_bytes;
}

Choice choose(const Plan& plan, const Call& call, bool shared) {
  const bool is_broadcast = call.collective == Collective::kBroadcast;
  if (!is_broadcast && !is_sharded(call.collective)) return choose_reduction(plan, call, shared);
  if (is_zero_copy(plan, call, shared)) return {Algorithm::kOneShot, Protocol::kZeroCopy};
  if (is_broadcast && broadcasts_in_two_shots(plan, call))
    return {Algorithm::kTwoShot, Protocol::kSimple};
  const uint64_t words_max_bytes =
      std::max(plan.tuning.one_shot_words_max_bytes, plan.tuning.two_shot_words_max_bytes);
  return {Algorithm::kOneShot,
          fits_ll(plan, call, 1, words_max_bytes) ? Protocol::kLl : Protocol::kSimple};
}

uint64_t largest_share_bytes(const Plan& plan, const Call& call, Choice choice) {
  if (choice.protocol == Protocol::kLl) return kLlShareBytes;
  if (choice.protocol == Protocol::kZeroCopy) return kZeroCopyShareBytes;
  // A single share that all peers pull may fill all W slots of a step.
  const bool is_single = choice.algorithm == Algorithm::kOneShot && !scatters(call.collective) &&
                         plan.tuning.pushes == 0;
  const uint64_t slots = is_single ? plan.world : 1;
  if (is_lossy(call.codec)) {
    // The near copy has one slot.
    return (staging_is_far(plan) ? 1 : slots) * codec_share_values(plan, call.codec) *
           size_of(call.dtype);
  }
  // Slabs stream through L2 between a share's write and its read, so the ring must take less of it.
  const uint64_t most = call.slabs > 1 && plan.link == LinkKind::kPeer ? 2 * kPassBytes : kNoLimit;
  return slots * std::min<uint64_t>(plan.tuning.share_bytes, most);
}

uint64_t grid_of(const Plan& plan, const Call& call, Protocol protocol) {
  const Tuning& tuning = plan.tuning;
  if (protocol == Protocol::kZeroCopy) return std::min(tuning.blocks, tuning.direct_blocks);
  // With no arithmetic to hide, half the blocks fill PCIe, and the rest would only add flags.
  const bool crosses_pcie = staging_is_far(plan) || tuning.pushes != 0;
  const bool is_halved = crosses_pcie && protocol == Protocol::kSimple && !is_lossy(call.codec);
  return is_halved && tuning.blocks >= 32 ? tuning.blocks / 2 : tuning.blocks;
}

// Below this a further block costs more to start and to greet than it saves.
uint64_t smallest_share_bytes(const Call& call, Choice choice) {
  if (choice.protocol != Protocol::kLl) return 4 * kKiB;
  const bool is_fused = call.slabs != 0 || call.norm != NormOutput::kNone;
  return is_fused && choice.algorithm == Algorithm::kTwoShot ? kKiB : 2 * kKiB;
}

}  // namespace

Result<> validate(const Tuning& tuning) {
  constexpr uint64_t kMaxShareBytes = 256 * kKiB;
  for (const auto& [key, blocks] :
       {std::pair{"blocks", tuning.blocks}, {"direct_blocks", tuning.direct_blocks}}) {
    if (blocks >= 1 && blocks <= kMaxBlocks) continue;
    return error(Status::kInvalidArgument, "{} is {}; it must be 1 to {}", key, blocks, kMaxBlocks);
  }
  const uint32_t share = tuning.share_bytes;
  if (share == 0 || share > kMaxShareBytes || share % kCodecRowValues != 0) {
    return error(Status::kInvalidArgument,
                 "share_bytes is {}; it must be a multiple of {}, up to {}", share, kCodecRowValues,
                 kMaxShareBytes);
  }
  return Ok{};
}

Route route(const Plan& plan, const Call& call, bool shared) {
  const Choice choice = choose(plan, call, shared);
  const uint64_t shares_per_tile = choice.algorithm == Algorithm::kOneShot ? 1 : plan.world;
  const uint64_t grid = grid_of(plan, call, choice.protocol);
  // An empty call still has a tile, to carry its signature.
  const uint64_t column = ceil_div(std::max<uint64_t>(call.size_bytes(), 1), shares_per_tile);

  uint64_t granule =
      is_lossy(call.codec) ? uint64_t{kCodecRowValues} * size_of(call.dtype) : kChunkBytes;
  uint64_t largest = largest_share_bytes(plan, call, choice);
  const uint64_t rows = norm_granule(plan, call, choice);
  const bool is_small = choice.protocol == Protocol::kLl || choice.algorithm == Algorithm::kOneShot;
  const uint64_t norm_tile = is_small ? kSmallTileBytes : kNormRowChunks * kChunkBytes;
  const uint64_t largest_of_rows =
      rows == 0 ? 0 : std::min(largest, norm_tile / shares_per_tile) / rows * rows;
  const bool suits_norm = largest_of_rows != 0 &&
                          (choice.protocol != Protocol::kLl || column <= grid * largest_of_rows);
  if (suits_norm) {
    granule = rows;
    largest = largest_of_rows;
  }
  const uint64_t smallest = std::min(largest, smallest_share_bytes(call, choice));

  // The fewest rounds that hold the message, and then equal shares, so that blocks end together.
  const uint64_t rounds = ceil_div(column, grid * largest);
  const uint64_t even = ceil_div(column, grid * rounds);
  uint64_t share = round_up(std::max(even, std::min(smallest, column)), granule);
  // Over many rounds, idle threads in each cost more than idle blocks in the last.
  if (rounds > 2) share = std::min(largest, round_up(share, std::lcm(granule, kPassBytes)));

  const uint64_t tiles = ceil_div(column, share);
  const uint64_t blocks = std::min(grid, tiles);
  return {
      .algorithm = choice.algorithm,
      .protocol = choice.protocol,
      .suits_norm = suits_norm,
      .blocks = static_cast<uint32_t>(blocks),
      .share_bytes = static_cast<uint32_t>(share),
      .tile_bytes = static_cast<uint32_t>(share * shares_per_tile),
      .share_step = shares_per_tile > 1 ? static_cast<uint32_t>(share) : 0,
      .rounds = static_cast<uint32_t>(tiles / blocks),
      .longer_blocks = static_cast<uint32_t>(tiles % blocks),
  };
}

Result<> check_policy(const Plan& plan, const Call& call) {
  if (plan.lossy_forbidden == 0 || !is_lossy(call.codec)) return Ok{};
  return error(Status::kDenied, "this group's policy forbids lossy codecs such as {}",
               name(call.codec));
}

Codec automatic_codec(const Plan& plan, const Call& call) {
  const bool pays = call.message_bytes(plan.world) >= plan.tuning.codec_min_bytes;
  return pays && can_be_lossy(call) ? plan.codec : Codec::kExact;
}

}  // namespace qr
