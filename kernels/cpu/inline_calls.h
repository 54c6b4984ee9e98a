// A CPU rank's calls under the inline executor, where it meets its peers in shared memory.
#pragma once

#include "kernels/cpu/column_scales.h"
#include "kernels/cpu/handshake.h"
#include "kernels/cpu/helpers.h"
#include "kernels/cpu/peer_memory.h"
#include "kernels/cpu/pipeline.h"
#include "kernels/cpu/steps.h"
#include "kernels/select/resolver.h"

namespace qr::cpu {

class InlineCalls {
 public:
  InlineCalls(const Workspace& space, ControlBlock& control, SingleCopy single_copy);

  PeerMemory& peer_memory() { return peer_memory_; }

  Result<> run(const ResolvedCall& resolved, const Task& task);
  Result<> run(const ShortCall& call, const std::byte* in, std::byte* out);
  Result<> run(const EagerTask& task, const Signature& signature);

 private:
  // What a rank's handshake says of its input and output, in a call that may be zero-copy.
  struct Places {
    RemoteBytes in;
    RemoteBytes out;
  };
  struct Pointers {
    std::array<const std::byte*, kMaxRanks> in;
    std::array<std::byte*, kMaxRanks> out;
  };

  template <class Body>
  Result<> declinable(Body body);
  Result<> run_after(Handshake& handshake, const ResolvedCall& resolved, const Task& task);
  Result<> run_short(const ShortCall& resolved, const std::byte* in, std::byte* out);
  Result<> run_on_group_buffers(Handshake& handshake, const Route& route, const Task& task);
  Places places_in_heap(const Task& task) const;
  // False, on every rank, if one has memory outside its heap.
  Result<bool> map_heaps(Handshake& handshake, const Task& task, Pointers& pointers);
  Result<> run_zero_copy(const Route& route, const Task& task, const Pointers& pointers);
  Result<std::span<const float>> agree_on_scales(Handshake& handshake, const Task& task);
  Result<> run_pipeline(Handshake& handshake, const Route& route, const Task& task,
                        std::span<const float> scales = {});

  const Workspace& space_;
  ControlBlock& control_;
  Fifos fifos_;
  Meeting meeting_{control_, fifos_};
  PeerMemory peer_memory_;
  std::vector<Steps> steps_;  // by thread
  Helpers helpers_;
  ColumnScales scales_{space_};
};

}  // namespace qr::cpu
