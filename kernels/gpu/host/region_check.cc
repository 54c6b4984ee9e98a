#include "kernels/gpu/host/region_check.h"

#include "kernels/api/host_access.h"
#include "kernels/gpu/host/stream_order.h"
#include "proto/base/error.h"

namespace qr::gpu {
namespace {

// The driver does not recognize memory from a graph's allocation node until the graph is launched.
bool may_belong_to_graph(const Gpu& gpu, const std::byte* data) {
  return vendor::gpu_holding(data).value_or(gpu.ordinal()) == gpu.ordinal() &&
         !cpu_can_read(data).value_or(false);
}

}  // namespace

Result<> RegionCheck::check(const Gpu& gpu, const Region& region, Stream stream) {
  const auto& [role, data, size_bytes] = region;
  if (size_bytes == 0) return Ok{};
  const uint64_t hash = reinterpret_cast<uintptr_t>(data) * 0x9e37'79b9'7f4a'7c15;
  Range& known = known_[hash >> (64 - kIndexBits)];
  if (known.data == data && known.size_bytes >= size_bytes) return Ok{};
  if (vendor::can_reach(gpu.ordinal(), data) &&
      vendor::can_reach(gpu.ordinal(), data + size_bytes - 1)) {
    known = {data, size_bytes};
    return Ok{};
  }
  if (QR_TRY(capture_id(stream)) != 0 && may_belong_to_graph(gpu, data)) return Ok{};
  return error(Status::kInvalidArgument,
               "the {} ({} bytes at {}) is not memory that this communicator's GPU can reach; for "
               "host memory, join with the cpu back end",
               role, size_bytes, fmt::ptr(data));
}

Result<> check_stream(const Gpu& gpu, const Plan& plan, Stream stream) {
  QR_TRY(gpu.check_stream(stream));
  if (plan.executor == Executor::kInline || QR_TRY(capture_id(stream)) == 0) return Ok{};
  return error(Status::kUnsupported,
               "the daemon executor cannot be captured in a graph; use the inline executor, under "
               "MPS if ranks share a GPU");
}

}  // namespace qr::gpu
