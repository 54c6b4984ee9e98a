#include "kernels/cpu/peer_memory.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <random>

#include "proto/base/error.h"

namespace qr::cpu {
namespace {

// Linux allows a process about 65,000 mappings, and it may be in many groups.
size_t mappings_per_peer(size_t world) { return std::clamp<size_t>(256 / world, 4, 32); }

// One system call moves less than 2 GiB.
constexpr size_t kMostReadBytes = 1024 * kMiB;

void* as_pointer(uint64_t address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr): not ours to use
}

// How many times as long as memcpy a read by cross-memory attach takes. It depends on the kernel's
// copy loop for this CPU, and on the cost of pinning pages.
double measure_attach_cost() {
  constexpr size_t kBytes = 128 * kKiB;
  std::vector<std::byte> memory(2 * kBytes);
  const iovec to{memory.data(), kBytes};
  const iovec from{memory.data() + kBytes, kBytes};
  const auto least_time = [](auto body) {
    auto least = std::chrono::duration<double>::max();
    for (int i = 0; i < 5; ++i) {
      const auto start = std::chrono::steady_clock::now();
      body();
      least = std::min<decltype(least)>(least, std::chrono::steady_clock::now() - start);
    }
    return least;
  };
  return least_time([&] { (void)process_vm_readv(getpid(), &to, 1, &from, 1, 0); }) /
         least_time([&] { std::memcpy(to.iov_base, from.iov_base, kBytes); });
}

}  // namespace

PeerMemory::PeerMemory(const Fifos& fifos, int rank, SingleCopy mode)
    : fifos_(fifos), rank_(rank), mode_(mode), mapped_(fifos.flags.size()) {
  struct stat pid_namespace{};
  if (mode == SingleCopy::kOff || stat("/proc/self/ns/pid", &pid_namespace) != 0) return;
  std::random_device random;
  token_ = uint64_t{random()} << 32 | random();
  const host_heap::File heap = host_heap::file().value_or(host_heap::File{-1, 0});
  card_of(rank) = {pid_namespace.st_ino,
                   getpid(),
                   heap.fd,
                   heap.inode,
                   reinterpret_cast<uintptr_t>(&token_),
                   token_,
                   0,
                   0};
}

void PeerMemory::probe() {
  ProcessCard& own = card_of(rank_);
  const auto holds = [&](const auto& outcome) {
    if (!outcome) obstacle_ = outcome.error().message;
    return outcome.has_value();
  };
  bool maps = true;
  bool reads = true;
  for (int peer = 0; peer < std::ssize(mapped_); ++peer) {
    if (own.pid == 0 || card_of(peer).pid == 0) return;
    // The peer's pid would name some other process here.
    if (card_of(peer).pid_namespace != own.pid_namespace) {
      obstacle_ = "the ranks are in different pid namespaces";
      return;
    }
    if (peer == rank_) continue;
    maps = maps && holds(open_heap(peer));
    reads = reads && holds(attach_and_read(peer, 0, {}));
  }
  own.can_map = maps ? 1 : 0;
  own.can_read = reads ? 1 : 0;
}

Result<> PeerMemory::settle() {
  can_map_ = std::ranges::all_of(fifos_.flags, [](CpuFlags* it) { return it->card.can_map; });
  can_read_ = std::ranges::all_of(fifos_.flags, [](CpuFlags* it) { return it->card.can_read; });
  if (can_read_ && mode_ == SingleCopy::kAuto) {
    static const double cost = measure_attach_cost();
    attach_cost_ = cost;
  }
  if (can_map_ && can_read_) return Ok{};
  return Error{Status::kUnsupported, obstacle_};
}

// Unlike pidfd_getfd, this needs no right to attach, so it also works under Yama.
Result<Fd> PeerMemory::open_heap(int peer) const {
  const ProcessCard& card = card_of(peer);
  const std::string path = fmt::format("/proc/{}/fd/{}", card.pid, card.heap_fd);
  Fd heap(open(path.c_str(), O_RDWR | O_CLOEXEC | O_NOCTTY | O_NONBLOCK));
  struct stat status{};
  if (!heap || fstat(heap.get(), &status) != 0) {
    return os_error(errno == ENOENT ? Status::kPeerLost : Status::kDeviceError,
                    "cannot open rank {}'s host memory for QREDUCE_SINGLE_COPY", peer);
  }
  if (status.st_ino == card.heap_inode) return heap;
  return error(Status::kPeerLost, "rank {} has closed the descriptor of its host memory", peer);
}

Result<std::byte*> PeerMemory::map(int peer, const RemoteBytes& bytes) {
  std::list<Mapped>& known = mapped_[peer];
  const auto found = std::ranges::find(known, bytes.file_offset, &Mapped::file_offset);
  if (found != known.end()) {
    known.splice(known.begin(), known, found);
  } else {
    if (known.size() == mappings_per_peer(mapped_.size())) known.pop_back();
    const Fd heap = QR_TRY(open_heap(peer));
    Mapping mapping = QR_TRY(map_host_memory(heap, bytes.allocation_bytes, bytes.file_offset));
    known.push_front({bytes.file_offset, std::move(mapping)});
  }
  return known.front().mapping.get() + (bytes.address - bytes.allocation_address);
}

Result<> PeerMemory::read(int peer, const RemoteBytes& bytes, std::span<std::byte> to,
                          Writes writes) {
  if (can_map_ && bytes.is_in_heap()) {
    cpu::copy(to.data(), QR_TRY(map(peer, bytes)), to.size(), writes);
    return Ok{};
  }
  for (size_t at = 0; at < to.size(); at += kMostReadBytes) {
    QR_TRY(attach_and_read(peer, bytes.address + at,
                           to.subspan(at, std::min(kMostReadBytes, to.size() - at))));
  }
  return Ok{};
}

Result<> PeerMemory::attach_and_read(int peer, uint64_t address, std::span<std::byte> to) const {
  const ProcessCard& card = card_of(peer);
  uint64_t token = 0;
  const std::array here{iovec{&token, sizeof token}, iovec{to.data(), to.size()}};
  const std::array there{iovec{as_pointer(card.token_address), sizeof token},
                         iovec{as_pointer(address), to.size()}};
  const ssize_t size = process_vm_readv(card.pid, here.data(), 2, there.data(), 2, 0);
  if (size == static_cast<ssize_t>(sizeof token + to.size()) && token == card.token) return Ok{};
  if (size >= 0) errno = token == card.token ? EFAULT : ESRCH;
  return os_error(errno == ESRCH ? Status::kPeerLost : Status::kDeviceError,
                  "cannot read rank {}'s memory for QREDUCE_SINGLE_COPY", peer);
}

}  // namespace qr::cpu
