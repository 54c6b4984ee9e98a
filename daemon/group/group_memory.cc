#include "daemon/group/group_memory.h"

#include <algorithm>
#include <set>

namespace qr::daemon {

Result<std::shared_ptr<GroupMemory>> GroupMemory::on_host(int parts, size_t part_bytes,
                                                          Charge charge) {
  auto memory = std::make_shared<GroupMemory>();
  memory->charge_ = std::move(charge);
  memory->part_bytes_ = part_bytes;
  memory->host_ = QR_TRY(create_host_memory(parts, std::max<size_t>(part_bytes, 1)));
  memory->total_bytes_ = memory->host_.size_bytes;
  for (const size_t offset : memory->host_.offsets) {
    memory->parts_.push_back(part_of(memory->host_.mapping, offset));
  }
  return memory;
}

Result<std::shared_ptr<GroupMemory>> GroupMemory::on_gpus(DaemonBackend& backend,
                                                          std::span<const Uuid> devices,
                                                          size_t part_bytes, Charge charge) {
  auto memory = std::make_shared<GroupMemory>();
  memory->charge_ = std::move(charge);
  memory->part_bytes_ = part_bytes;
  size_t size_bytes = std::max<size_t>(part_bytes, 1);
  for (const Uuid& device : devices) {
    auto allocation = QR_TRY(backend.allocate(device, size_bytes));
    size_bytes = allocation->size_bytes();
    memory->total_bytes_ += size_bytes;
    memory->allocations_.push_back(std::move(allocation));
  }
  return memory;
}

std::shared_ptr<GroupMemory> GroupMemory::in_ranks(size_t part_bytes) {
  auto memory = std::make_shared<GroupMemory>();
  memory->part_bytes_ = std::max<size_t>(part_bytes, 1);
  return memory;
}

Result<> GroupMemory::clear(DaemonBackend& backend, std::span<const Uuid> devices) const {
  for (size_t rank = 0; rank < allocations_.size(); ++rank) {
    const Mapping part = QR_TRY(allocations_[rank]->map(devices.subspan(rank, 1)));
    QR_TRY(backend.clear(devices[rank], part.get(), allocations_[rank]->size_bytes()));
  }
  return Ok{};
}

Result<> GroupMemory::map(std::span<const Uuid> devices, bool from_every_gpu) {
  const std::set<Uuid> distinct(devices.begin(), devices.end());
  const std::vector<Uuid> all(distinct.begin(), distinct.end());
  for (size_t rank = 0; rank < allocations_.size(); ++rank) {
    parts_.push_back(
        QR_TRY(allocations_[rank]->map(from_every_gpu ? all : devices.subspan(rank, 1))));
  }
  return Ok{};
}

MemoryGrant GroupMemory::grant() const {
  MemoryGrant grant{};
  grant.on_host = host_.fd ? 1 : 0;
  grant.is_private = !host_.fd && allocations_.empty() ? 1 : 0;
  grant.part_bytes = allocations_.empty() ? part_bytes_ : allocations_[0]->size_bytes();
  grant.host_bytes = host_.size_bytes;
  std::ranges::copy(host_.offsets, grant.host_offsets);
  std::ranges::transform(allocations_, grant.handles, &Allocation::handle);
  return grant;
}

std::vector<int> GroupMemory::fds() const {
  std::vector<int> fds{host_.fd.get()};
  for (const auto& allocation : allocations_) fds.push_back(allocation->fd());
  std::erase(fds, -1);
  return fds;
}

}  // namespace qr::daemon
