#include "daemon/planning/tuning.h"

#include <algorithm>
#include <bit>

#include "proto/shared/staging.h"

namespace qr::daemon {
namespace {

// Enough for a codec to fill PCIe.
constexpr uint32_t kBlocksOnOwnGpu = 64;
// Enough to fill NVLink or xGMI, and few enough to leave most of a GPU to compute.
constexpr uint32_t kBlocksOnFabric = 48;
// A block has slots for each peer, and more would leave them too little of the staging.
constexpr uint32_t kMostSlotsInAnArea = 256;

Tuning cpu_tuning(const Setting& setting) {
  return {
      .one_shot_words_max_bytes = 0,
      .two_shot_words_max_bytes = 0,
      .one_shot_tiles_max_bytes = 8 * kKiB / setting.world,
      .direct_min_bytes = 4 * kKiB,
      // Shared memory is faster than any codec.
      .codec_min_bytes = kNoLimit,
      .blocks = 1,
      // A step's slots, one per rank, stay within a core's L2 cache.
      .share_bytes =
          std::clamp<uint32_t>(256 * kKiB / std::bit_ceil(setting.world), 4 * kKiB, 64 * kKiB),
      .direct_blocks = 1,
  };
}

Tuning host_link_tuning(const Setting& setting, uint32_t blocks) {
  // More thread blocks than this would only queue up behind PCIe.
  const uint32_t most = setting.ranks_per_gpu <= 2 ? 64 : 32;
  return {
      .one_shot_words_max_bytes = 48 * kKiB / setting.world,
      .two_shot_words_max_bytes = 0,
      .one_shot_tiles_max_bytes = setting.world <= 2 ? 768 * kKiB : 64 * kKiB / setting.world,
      .direct_min_bytes = kNoLimit,
      .codec_min_bytes = 48 * kKiB,
      .blocks = setting.executor == Executor::kInline ? std::min(blocks, most) : blocks,
      .share_bytes = 8 * kKiB,
      .direct_blocks = 1,
  };
}

// The thresholds were measured with all ranks on one H200. Between GPUs, one-shot's extra traffic
// costs more, so its threshold is lower there.
Tuning peer_link_tuning(const Setting& setting, uint32_t blocks) {
  const auto by_world = [&](uint64_t two, uint64_t four, uint64_t more) {
    if (setting.world <= 2) return two * kKiB;
    return (setting.world <= 4 ? four : more) * kKiB;
  };
  const bool shared = setting.ranks_per_gpu > 1;
  return {
      .one_shot_words_max_bytes = by_world(768, 192, 48),
      .two_shot_words_max_bytes = by_world(768, 768, 384),
      .one_shot_tiles_max_bytes = shared ? by_world(6144, 3072, 1536) : by_world(6144, 512, 256),
      .direct_min_bytes = by_world(768, 384, 192),
      // With all ranks on one GPU, a codec has no link traffic to save.
      .codec_min_bytes = setting.ranks_per_gpu == setting.world ? kNoLimit : kMiB,
      .blocks = blocks,
      // The ring of all ranks on a GPU should stay in its L2 cache.
      .share_bytes = static_cast<uint32_t>(by_world(16, 16, 8)),
      .direct_blocks = shared ? std::max(std::bit_floor(blocks) / 2, 32U) : blocks,
  };
}

// Not measured. This is PCIe too, so it uses the host link's thresholds, except that here two-shot
// LL moves fewer bytes than one-shot. Group buffers are staged, since the zero-copy protocol reads
// from peers.
Tuning pcie_peer_tuning(const Setting& setting, uint32_t blocks) {
  Tuning tuning = host_link_tuning(setting, blocks);
  if (setting.world > 2) tuning.two_shot_words_max_bytes = 48 * kKiB;
  // PCIe writes are posted, so fewer blocks saturate the link.
  tuning.direct_blocks = tuning.blocks = std::min(blocks, 32U);
  return tuning;
}

Tuning gpu_tuning(const Setting& setting, uint32_t resident_blocks, bool over_pcie) {
  const bool is_shared = setting.ranks_per_gpu > 1;
  uint32_t blocks =
      is_shared ? std::max(1U, resident_blocks / setting.ranks_per_gpu) : kBlocksOnOwnGpu;
  if (setting.link == LinkKind::kHost) return host_link_tuning(setting, blocks);
  if (setting.executor == Executor::kInline)
    blocks = std::min(is_shared ? blocks : kBlocksOnFabric, kMostSlotsInAnArea / setting.world);
  return over_pcie ? pcie_peer_tuning(setting, blocks) : peer_link_tuning(setting, blocks);
}

}  // namespace

Tuning default_tuning(const Setting& setting, uint32_t resident_blocks, bool over_pcie) {
  Tuning tuning = setting.backend == BackendKind::kCpu
                      ? cpu_tuning(setting)
                      : gpu_tuning(setting, resident_blocks, over_pcie);
  // Always zero-copy: the daemon can reach every input, and that protocol takes a single phase.
  if (setting.executor == Executor::kDaemon) tuning.direct_min_bytes = 0;
  return tuning;
}

// Both rates are of one rank's message, in GB/s. The links' are what docs/performance.md assumes.
bool codec_outruns_link(const Setting& setting, const Plan& plan) {
  constexpr double kCodecRateOfAMultiprocessor = 4;
  if (plan.world == 1) return false;
  double into_gpu = 360;
  if (plan.link.path == Path::kXgmi) into_gpu = 48.0 * (plan.world - 1);
  if (plan.link.crosses_pcie) into_gpu = 24;
  const double exact_rate = into_gpu / setting.ranks_per_gpu * plan.world / (2 * (plan.world - 1));
  return kCodecRateOfAMultiprocessor * launched_blocks(plan) > exact_rate;
}

// Each step ends in a fence and a wait, so the fewer the blocks, the more each sends in a step.
uint32_t default_share_bytes(const Setting& setting, const Plan& plan) {
  constexpr uint64_t kPass = 4 * kKiB;
  constexpr uint64_t kMostTileBytes = 128 * kKiB;
  // The rings of all ranks on a GPU should stay in its L2 cache.
  constexpr uint64_t kCachedBytes = 48 * kMiB;
  const uint64_t blocks = plan.tuning.blocks;
  uint64_t share = kMostTileBytes / plan.world;
  if (plan.link.stages_on_gpus) {
    const uint64_t slots = setting.ranks_per_gpu * blocks * kRingDepth * area_slots(plan);
    share = std::min({share, kCachedBytes / slots, uint64_t{usual_share_room(plan)}});
  } else {
    share = std::min(share, kMiB / blocks);
  }
  return std::max(share / kPass, uint64_t{1}) * kPass;
}

}  // namespace qr::daemon
