#include "client/core/shared_memory.h"

#include <cstring>
#include <utility>

#include "proto/base/error.h"
#include "proto/shared/staging.h"

namespace qr::client {
namespace {

Result<> map_parts(Member member, const Answer& answer, bool peers_too, uint64_t touched_bytes,
                   SharedMemory& memory) {
  const MemoryGrant& grant = answer.reply.memory;
  const auto world = static_cast<int>(answer.reply.plan.world);
  memory.id = grant.buffer;
  memory.is_private = grant.is_private != 0;
  memory.parts.resize(world);
  if (!answer.fds) return answer.fds.error();
  const std::vector<Fd>& fds = *answer.fds;
  if (!fds.empty()) memory.movable_bytes = std::max<size_t>(grant.part_bytes, 1);
  if (grant.on_host != 0) {
    Mapping host = QR_TRY(map_host_memory(fds.at(0), grant.host_bytes));
    memory.host_pages = {host.get(), grant.host_bytes};
    // Pages go to the NUMA node, and the memory account, of the process that touches them first.
    std::memset(host.get() + grant.host_offsets[member.rank], 0, touched_bytes);
    if (member.gpu != nullptr) host = QR_TRY(member.gpu->pin(host, grant.host_bytes));
    for (int rank = 0; rank < world; ++rank) {
      memory.parts[rank] = part_of(host, grant.host_offsets[rank]);
    }
    return Ok{};
  }
  const Fd none;
  for (int rank = 0; rank < world; ++rank) {
    if (rank != member.rank && !peers_too) continue;
    memory.parts[rank] = QR_TRY(
        grant.is_private != 0 ? member.gpu->allocate(grant.part_bytes)
                              : member.gpu->import_memory(fds.empty() ? none : fds.at(rank),
                                                          grant.handles[rank], grant.part_bytes));
  }
  return member.gpu->zero(memory.parts[member.rank].get(), grant.part_bytes);
}

Probe probe_of(const SharedMemory& staging, int owner, int writer) {
  return {&reinterpret_cast<Mailbox*>(staging.parts[owner].get())->probes[writer],
          0x7172'5052'4f42'0000 | static_cast<uint64_t>(owner << 8 | writer)};
}

Result<> write_probes(Member member, const SharedMemory& staging) {
  std::vector<Probe> probes(staging.parts.size());
  for (int peer = 0; std::cmp_less(peer, probes.size()); ++peer)
    probes[peer] = probe_of(staging, peer, member.rank);
  return member.gpu->write_probes(probes);
}

// Kernels both push to peers and pull from them, so both must work.
Result<> read_probes(Member member, const SharedMemory& staging) {
  std::vector<Probe> probes;
  std::vector<std::pair<int, int>> writers_and_owners;
  for (int peer = 0; std::cmp_less(peer, staging.parts.size()); ++peer) {
    for (const int owner : {member.rank, peer}) {
      probes.push_back(probe_of(staging, owner, peer));
      writers_and_owners.emplace_back(peer, owner);
    }
  }
  const std::vector<uint64_t> seen = QR_TRY(member.gpu->read_probes(probes));
  for (size_t i = 0; i < probes.size(); ++i) {
    if (seen[i] == probes[i].value) continue;
    const auto [writer, owner] = writers_and_owners[i];
    return error(Status::kDeviceError,
                 "cannot see what rank {} wrote to rank {}'s memory, although the driver allows "
                 "the access",
                 writer, owner);
  }
  return Ok{};
}

Result<SharedMemory> stage_on(Member member, LinkKind link, const Result<>& is_ready, Plan& plan) {
  Session& session = member.session;
  const Answer answer = QR_TRY(session.request(RequestKind::kStage, static_cast<uint64_t>(link)));
  plan = answer.reply.plan;
  SharedMemory staging;
  staging.size_bytes = answer.reply.memory.part_bytes;
  // The CPU's FIFOs follow the ring. Most are never used, and then take no memory.
  QR_TRY(session.agree_on([&] {
    return is_ready ? map_parts(member, answer, true, ring_end(plan), staging) : is_ready;
  }));
  if (member.gpu != nullptr) {
    QR_TRY(session.agree_on([&] { return write_probes(member, staging); }));
    QR_TRY(session.agree_on([&] { return read_probes(member, staging); }));
  }
  return staging;
}

Result<SharedMemory> take(Member member, const Answer& answer, bool peers_too,
                          size_t touched_bytes) {
  SharedMemory buffer;
  buffer.size_bytes = touched_bytes;
  const Result<> mapped = member.session.agree_on(
      [&] { return map_parts(member, answer, peers_too, touched_bytes, buffer); });
  if (mapped) return buffer;
  buffer.parts.clear();
  member.session.tell(RequestKind::kFree, static_cast<uint64_t>(answer.reply.memory.buffer));
  return mapped.error();
}

}  // namespace

Result<SharedMemory> take_buffer(Member member, const Answer& answer, size_t size_bytes) {
  return take(member, answer, answer.reply.plan.link.maps_peer_buffers, size_bytes);
}

Result<SharedMemory> take_inboxes(Member member, const Answer& answer) {
  return take(member, answer, true, answer.reply.memory.part_bytes);
}

Result<> move_in(Member member, const SharedMemory& fresh, const SharedMemory& old,
                 std::byte* address) {
  std::byte* const own = fresh.parts[member.rank].get();
  if (member.gpu != nullptr) return member.gpu->alias_memory(address, own, fresh.movable_bytes);
  const size_t size_bytes = round_up(fresh.movable_bytes, page_bytes());
  QR_TRY(alias_host_memory(address, own, size_bytes));
  if (old.host_pages.empty()) return Ok{};
  // Any page that stayed mapped would keep all of the old memory alive.
  const auto before = static_cast<size_t>(address - old.host_pages.data());
  QR_TRY(blank_host_memory(old.host_pages.first(before)));
  return blank_host_memory(old.host_pages.subspan(before + size_bytes));
}

Result<Connection> map_connection(Member member, const Answer& answer, int peer, bool clears) {
  const MemoryGrant& grant = answer.reply.memory;
  if (!answer.fds) return answer.fds.error();
  const std::vector<Fd>& fds = *answer.fds;
  std::array<Mapping, 2> parts;
  if (grant.on_host != 0) {
    Mapping host = QR_TRY(map_host_memory(fds.at(0), grant.host_bytes));
    if (member.gpu != nullptr) host = QR_TRY(member.gpu->pin(host, grant.host_bytes));
    parts = {part_of(host, grant.host_offsets[0]), part_of(host, grant.host_offsets[1])};
  }
  const Fd none;
  for (size_t i = 0; grant.on_host == 0 && i < parts.size(); ++i) {
    parts[i] = QR_TRY(member.gpu->import_memory(fds.empty() ? none : fds.at(i), grant.handles[i],
                                                grant.part_bytes));
    if (clears)
      QR_TRY(member.gpu->zero(parts[i].get(), flagged_bytes(message_channels(answer.reply.plan))));
  }
  return member.rank < peer ? Connection{parts[0], parts[1]} : Connection{parts[1], parts[0]};
}

Result<std::vector<Mapping>> map_registered(Member member, const Answer& answer, std::byte* own) {
  std::vector<Mapping> parts;
  QR_TRY(member.session.agree_on([&]() -> Result<> {
    if (!answer.fds) return answer.fds.error();
    const Fd none;
    for (size_t rank = 0, fds_used = 0; rank < answer.reply.plan.world; ++rank) {
      const Export memory = answer.reply.memory.export_of(rank);
      const Fd& fd = memory.has_descriptor() ? answer.fds->at(fds_used++) : none;
      if (std::cmp_equal(rank, member.rank)) {
        parts.emplace_back(Mapping(), own);
        continue;
      }
      const auto whole = member.gpu->import_memory(fd, memory.handle, memory.allocation_bytes);
      if (!whole) return Error{Status::kUnsupported, whole.error().message};
      parts.push_back(part_of(*whole, memory.offset));
    }
    return Ok{};
  }));
  return parts;
}

Result<SharedMemory> set_up_staging(Member member, const Result<>& is_ready, Plan& plan,
                                    std::string& why_moved) {
  Result<SharedMemory> staging = stage_on(member, LinkKind::kAuto, is_ready, plan);
  // Every rank has the same outcome, so all take the same branch.
  const bool broken = !staging && staging.error().status == Status::kDeviceError;
  if (!broken || plan.link.kind != LinkKind::kPeer || plan.link_is_fixed != 0) return staging;
  why_moved = staging.error().message;
  return stage_on(member, LinkKind::kHost, is_ready, plan);
}

}  // namespace qr::client
