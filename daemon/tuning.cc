#include "daemon/tuning.h"

#include <algorithm>
#include <bit>

namespace qr::daemon {
namespace {

// Enough to fill NVLink or xGMI, and few enough to leave most of a GPU to compute.
constexpr uint32_t kBlocksOnOwnGpu = 64;
// More only queue up behind PCIe.
constexpr uint32_t kBlocksOnHostLink = 16;

Tuning cpu_tuning(const Setting& setting) {
  return {
      .one_shot_words_max_bytes = 0,
      .two_shot_words_max_bytes = 0,
      .one_shot_tiles_max_bytes = 8 * kKiB / setting.world,
      .direct_min_bytes = 4 * kKiB,
      // Shared memory is faster than any codec.
      .codec_min_bytes = kNoLimit,
      .blocks = 1,
      // A step's W slots stay within a core's L2 cache.
      .share_bytes = std::max<uint32_t>(4 * kKiB, 128 * kKiB / std::bit_ceil(setting.world)),
  };
}

Tuning gpu_tuning(const Setting& setting, uint32_t resident_blocks) {
  const bool shared = setting.ranks_per_gpu > 1;
  const bool host = setting.link == Link::kHost;
  const uint32_t whole_gpu = std::max(1U, resident_blocks / setting.ranks_per_gpu);
  Tuning tuning{
      .one_shot_words_max_bytes = (host ? 16 : 512) * kKiB / setting.world,
      .two_shot_words_max_bytes = (host ? 16 : 512) * kKiB,
      .one_shot_tiles_max_bytes = setting.world <= 2 ? kNoLimit : 0,
      .direct_min_bytes = 512 * kKiB + 1,
      .codec_min_bytes = host ? 128 * kKiB : kMiB,
      .blocks = shared ? whole_gpu : kBlocksOnOwnGpu,
      .share_bytes = static_cast<uint32_t>((setting.world <= 4 ? 16 : 8) * kKiB),
  };
  if (host && setting.executor == Executor::kInline) tuning.blocks = kBlocksOnHostLink;
  // Within one GPU there is no wire to spare.
  if (!host && setting.ranks_per_gpu == setting.world) tuning.codec_min_bytes = kNoLimit;
  return tuning;
}

}  // namespace

Tuning default_tuning(const Setting& setting, uint32_t resident_blocks) {
  Tuning tuning = setting.backend == BackendKind::kCpu ? cpu_tuning(setting)
                                                       : gpu_tuning(setting, resident_blocks);
  // The daemon reaches every input, and the direct form is a single phase.
  if (setting.executor == Executor::kDaemon) tuning.direct_min_bytes = 0;
  return tuning;
}

}  // namespace qr::daemon
