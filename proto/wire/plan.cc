#include "proto/wire/plan.h"

#include "proto/base/error.h"
#include "proto/wire/names.h"

namespace qr {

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

Result<> check_policy(const Plan& plan, const Call& call) {
  if (plan.lossy_forbidden == 0 || !is_lossy(call.codec)) return Ok{};
  return error(Status::kDenied, "this group's policy forbids lossy codecs such as {}",
               name(call.codec));
}

std::string explain_unused_codec(const Plan& plan) {
  return fmt::format(
      "codec {} never applies, since {} is faster than the codec, so results are exact unless a "
      "call names one; {}=0 forces it",
      name(plan.codec),
      plan.backend == BackendKind::kCpu ? "the CPU's shared memory" : "the GPUs' link",
      kCodecMinBytesVariable);
}

Codec automatic_codec(const Plan& plan, const Call& call) {
  const bool pays = call.message_bytes(plan.world) >= plan.tuning.codec_min_bytes;
  return pays && can_be_lossy(call) ? plan.codec : Codec::kExact;
}

}  // namespace qr
