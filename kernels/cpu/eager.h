// Eager calls, which have no handshake: a rank waits only for the data that it needs, and for room
// in its FIFOs. A share travels as messages that each state its whole size.
#pragma once

#include "kernels/cpu/peer_memory.h"
#include "kernels/select/task.h"
#include "proto/base/error.h"

namespace qr::cpu {

struct EagerCall {
  const EagerTask& task;
  ControlBlock& control;
  Fifos& fifos;
  uint64_t number;
  uint32_t tag;  // of its messages: with kEagerTag set, and bit 0 clear

  Wait wait() const { return {.call = number, .sleeps_on_own = true}; }
  Error wrong_size(int peer, uint64_t sent_bytes, uint64_t expected_bytes) const {
    return error(Status::kMismatch, "call {}: rank {} sent {} bytes, rank {} expected {}", number,
                 peer, sent_bytes, control.rank(), expected_bytes);
  }
};

// Every collective but reduce.
Result<> copy_eagerly(const EagerCall& call, PeerMemory& peer_memory);
Result<> reduce_eagerly(const EagerCall& call);

}  // namespace qr::cpu
