// Reaches the peers' own memory, so that data is copied once and not through staging. Their host
// heaps are mapped, and anything else is read by cross-memory attach.
#pragma once

#include <list>

#include "kernels/api/rank.h"
#include "kernels/cpu/arithmetic.h"
#include "kernels/cpu/fifos.h"
#include "proto/base/host_heap.h"

namespace qr::cpu {

class PeerMemory {
 public:
  // Unless `mode` is off, it fills in this rank's card.
  PeerMemory(const Fifos& fifos, int rank, SingleCopy mode);

  // See CpuExecutor::probe_peers().
  void probe();
  Result<> settle();

  // The same on every rank.
  bool can_map() const { return can_map_; }
  // Whether peers should read this rank's memory, if that spares it so many copies in a row.
  bool should_attach(int copies) const { return can_read_ && attach_cost_ < kCopyCost * copies; }

  // The bytes must be in the peer's heap. They stay mapped for the next few calls of this.
  Result<std::byte*> map(int peer, const RemoteBytes& bytes);
  Result<> read(int peer, const RemoteBytes& bytes, std::span<std::byte> to, Writes writes);

 private:
  // A staged copy crosses between cores, and costs about this many copies within one.
  static constexpr double kCopyCost = 2.5;

  struct Mapped {
    uint64_t file_offset;
    Mapping mapping;
  };

  ProcessCard& card_of(int rank) const { return fifos_.flags[rank]->card; }
  Result<Fd> open_heap(int peer) const;
  Result<> attach_and_read(int peer, uint64_t address, std::span<std::byte> to) const;

  const Fifos& fifos_;
  const int rank_;
  const SingleCopy mode_;
  double attach_cost_ = 0;  // also in copies within a core; 0 if the user insists on it
  uint64_t token_ = 0;
  bool can_map_ = false;
  bool can_read_ = false;
  std::string obstacle_ = "a rank has not allowed it, or the kernel refuses it there";
  std::vector<std::list<Mapped>> mapped_;  // by peer, the most recently used first
};

}  // namespace qr::cpu
