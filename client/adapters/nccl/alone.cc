#include "client/adapters/nccl/alone.h"

#include <cstdlib>

#include "client/adapters/nccl/real.h"
#include "client/adapters/nccl/report.h"

namespace qr::nccl {
namespace {

[[gnu::constructor]] void let_ranks_share_a_gpu() {
  setenv("NCCL_MULTI_RANK_GPU_ENABLE", "1", 0);  // NOLINT(concurrency-mt-unsafe): at load
}

}  // namespace

Comm make_stand_in(std::string name, Place place, int max_blocks) {
  UniqueId id{};
  Comm comm = nullptr;
  if (QR_REAL(ncclGetUniqueId, &id) != Code::kSuccess ||
      QR_REAL(ncclCommInitRank, &comm, 1, id, 0) != Code::kSuccess) {
    return nullptr;
  }
  if (place.world == 1) return comm;
  auto shadow = std::make_shared<ShadowComm>(std::move(name), max_blocks);
  if (!shadow->join_alone(comm, place)) {
    QR_REAL(ncclCommDestroy, comm);
    return nullptr;
  }
  add_shadow(comm, std::move(shadow));
  return comm;
}

Code split_stand_in(ShadowComm& parent, int color, int key, int max_blocks, Comm* child) {
  std::string name = parent.name_of_split(color);
  const std::optional<Place> place = parent.place_in_split(color, key);
  if (child == nullptr) return Code::kInvalidArgument;
  *child =
      place && color != kNoColor ? make_stand_in(std::move(name), *place, max_blocks) : nullptr;
  return *child != nullptr || (place && color == kNoColor) ? Code::kSuccess : Code::kSystemError;
}

bool is_alone(Comm comm) { return !is_from_real() && place_if_alone(comm); }

Code refuse_alone() {
  remember_error(
      "this NCCL refuses ranks that share a GPU, and qreduce cannot serve the call by itself (its "
      "type, its operation, or a graph capture without MPS); use NCCL 2.30 or later");
  return Code::kInvalidUsage;
}

}  // namespace qr::nccl
