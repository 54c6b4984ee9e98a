#include "proto/wire/attach.h"

#include "proto/base/error.h"
#include "proto/wire/names.h"

namespace qr {

Result<> validate_place(std::string_view group, int rank, int world, BackendKind backend) {
  if (group.empty() || group.size() > kMaxNameBytes) {
    return error(Status::kInvalidArgument, "the group's name has {} bytes; it must have 1 to {}",
                 group.size(), kMaxNameBytes);
  }
  const bool on_gpu = backend == BackendKind::kCuda || backend == BackendKind::kHip;
  if (world < 1 || world > (on_gpu ? kMaxGpuRanks : kMaxRanks)) {
    return error(Status::kInvalidArgument,
                 "world is {}; a group has 1 to {} ranks on GPUs, or 1 to {} on the CPU", world,
                 kMaxGpuRanks, kMaxRanks);
  }
  if (rank < 0 || rank >= world) {
    return error(Status::kInvalidArgument, "rank is {}; with a world of {} it must be 0 to {}",
                 rank, world, world - 1);
  }
  return Ok{};
}

}  // namespace qr
