// Reaches the peers' own memory, so that data is copied once and not through staging. Their host
// heaps are mapped, and anything else is read by cross-memory attach.
#pragma once

#include <list>

#include "kernels/cpu/arithmetic.h"
#include "kernels/cpu/fifos.h"
#include "proto/base/host_heap.h"

namespace qr::cpu {

class PeerMemory {
 public:
  // If `is_allowed`, it fills in this rank's card.
  PeerMemory(const Fifos& fifos, int rank, bool is_allowed);

  // See CpuExecutor::probe_peers().
  void probe();
  Result<> settle();

  // These are the same on every rank.
  bool can_map() const { return can_map_; }
  bool can_read() const { return can_read_; }

  // The bytes must be in the peer's heap. They stay mapped for the next few calls of this.
  Result<std::byte*> map(int peer, const RemoteBytes& bytes);
  Result<> read(int peer, const RemoteBytes& bytes, std::span<std::byte> to, Writes writes);

 private:
  struct Mapped {
    uint64_t file_offset;
    Mapping mapping;
  };

  ProcessCard& card_of(int rank) const { return fifos_.flags[rank]->card; }
  Result<Fd> open_heap(int peer) const;
  Result<> attach_and_read(int peer, uint64_t address, std::span<std::byte> to) const;

  const Fifos& fifos_;
  const int rank_;
  uint64_t token_ = 0;
  bool can_map_ = false;
  bool can_read_ = false;
  std::string obstacle_ = "a rank has not allowed it, or the kernel refuses it there";
  std::vector<std::list<Mapped>> mapped_;  // by peer, the most recently used first
};

}  // namespace qr::cpu
