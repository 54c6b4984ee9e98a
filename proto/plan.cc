#include "proto/plan.h"

#include <algorithm>

#include "proto/error.h"
#include "proto/names.h"
#include "proto/staging.h"

namespace qr {
namespace {

constexpr uint64_t kExactGranuleBytes = 512;
// What a block's threads move in one access each.
constexpr uint64_t kPassBytes = 4 * kKiB;
constexpr uint64_t kDirectShareBytes = 32 * kKiB;

// Below these shares a further block costs more to start and to greet than it saves.
constexpr uint64_t kMinWordsShareBytes = 2 * kKiB;
constexpr uint64_t kMinTileShareBytes = 4 * kKiB;

struct Choice {
  Algorithm algorithm;
  Form form;
};

Choice choose(const Plan& plan, const Call& call, bool shared) {
  const Tuning& tuning = plan.tuning;
  const uint64_t size = call.size_bytes();
  const bool one_shot_allowed = plan.algorithm != Algorithm::kTwoShot;
  const bool two_shot_allowed = plan.algorithm != Algorithm::kOneShot;

  if (!is_lossy(call.codec)) {
    if (shared && two_shot_allowed && maps_peer_buffers(plan) && size >= tuning.direct_min_bytes) {
      return {Algorithm::kTwoShot, Form::kDirect};
    }
    // This form has room for one tile a block.
    const uint64_t room = uint64_t{tuning.blocks} * kWordsShareBytes;
    if (has_words_form(plan)) {
      if (one_shot_allowed && size <= std::min(tuning.one_shot_words_max_bytes, room)) {
        return {Algorithm::kOneShot, Form::kWords};
      }
      if (two_shot_allowed &&
          size <= std::min(tuning.two_shot_words_max_bytes, room * plan.world)) {
        return {Algorithm::kTwoShot, Form::kWords};
      }
    }
  }
  // With two ranks one-shot moves the same bytes and quantizes once instead of twice.
  const bool prefers_one_shot =
      size <= tuning.one_shot_tiles_max_bytes || (is_lossy(call.codec) && plan.world <= 2);
  const bool one_shot = !two_shot_allowed || (one_shot_allowed && prefers_one_shot);
  return {one_shot ? Algorithm::kOneShot : Algorithm::kTwoShot, Form::kTiles};
}

uint64_t largest_share_bytes(const Plan& plan, const Call& call, Choice choice) {
  if (choice.form == Form::kWords) return kWordsShareBytes;
  if (choice.form == Form::kDirect) return kDirectShareBytes;
  // One-shot has a single share to place, so it may fill all W slots of a step.
  const uint64_t slots = choice.algorithm == Algorithm::kOneShot ? plan.world : 1;
  return slots * (is_lossy(call.codec) ? codec_share_values(plan) * size_of(call.dtype)
                                       : plan.tuning.share_bytes);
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
  const uint64_t granule =
      is_lossy(call.codec) ? uint64_t{kCodecRowValues} * size_of(call.dtype) : kExactGranuleBytes;
  const uint64_t largest = largest_share_bytes(plan, call, choice);
  const uint64_t smallest =
      std::min(largest, choice.form == Form::kWords ? kMinWordsShareBytes : kMinTileShareBytes);

  const uint64_t grid = choice.form == Form::kDirect
                            ? std::min(plan.tuning.blocks, plan.tuning.direct_blocks)
                            : plan.tuning.blocks;

  // An empty call still has a tile, to carry its signature.
  const uint64_t size = std::max<uint64_t>(call.size_bytes(), 1);
  // The fewest rounds that hold the message, and then equal shares, so that blocks end together.
  const uint64_t column = ceil_div(size, shares_per_tile);
  const uint64_t rounds = ceil_div(column, grid * largest);
  const uint64_t even = ceil_div(column, grid * rounds);
  uint64_t share = round_up(std::max(even, std::min(smallest, column)), granule);
  // Over many rounds, idle threads in each cost more than idle blocks in the last.
  if (rounds > 2) share = std::min(largest, round_up(share, std::max(granule, kPassBytes)));

  const uint64_t tiles = ceil_div(column, share);
  const uint64_t blocks = std::min(grid, tiles);
  return {
      .algorithm = choice.algorithm,
      .form = choice.form,
      .blocks = static_cast<uint32_t>(blocks),
      .share_bytes = static_cast<uint32_t>(share),
      .tile_bytes = static_cast<uint32_t>(share * shares_per_tile),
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
  const bool serves = call.dtype <= Dtype::kF32 && call.op <= Op::kAvg;
  const bool pays = call.size_bytes() >= plan.tuning.codec_min_bytes;
  return serves && pays ? plan.codec : Codec::kExact;
}

}  // namespace qr
