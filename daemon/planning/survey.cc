#include "daemon/planning/survey.h"

#include <algorithm>
#include <set>

#include "proto/base/error.h"
#include "proto/wire/names.h"

namespace qr::daemon {

Survey Survey::of(std::span<const Join> joins, const Result<std::vector<GpuDescription>>& seen,
                  const std::function<Result<Path>(int, int)>& path_between) {
  if (!seen) return {"in the daemon: " + seen.error().message};
  const std::vector<GpuDescription>& gpus = *seen;
  std::set<int> used;
  for (const Join& join : joins) {
    const auto is_it = [&](const GpuDescription& gpu) { return gpu.info.uuid == join.device.uuid; };
    // Some ROCm releases give all partitions of a GPU one UUID and one PCI address.
    if (const auto matches = std::ranges::count_if(gpus, is_it); matches != 1) {
      return {fmt::format("the daemon sees {} GPUs with the UUID {}; check its *_VISIBLE_DEVICES",
                          matches, to_string(join.device.uuid))};
    }
    used.insert(static_cast<int>(std::ranges::find_if(gpus, is_it) - gpus.begin()));
  }

  Survey survey;
  for (const int gpu : used) {
    for (const int peer : used) {
      if (peer == gpu) continue;
      survey.has_peer_access &= std::ranges::count(gpus[gpu].peers, gpus[peer].info.uuid) != 0;
      survey.orders_peer_writes &= gpus[gpu].orders_peer_writes;
      const Result<Path> path = path_between(gpu, peer);
      survey.farthest = std::max(survey.farthest, path ? *path : Path::kUnknown);
      if (!path) survey.why_unknown = path.error().message;
    }
  }
  return survey;
}

}  // namespace qr::daemon
