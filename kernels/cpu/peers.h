// The handshake and the step flags between CPU ranks, which lie in the control block.
#pragma once

#include "proto/shared/control_block.h"

namespace qr::cpu {

class Peers {
 public:
  Peers(ControlBlock& control, uint64_t first_step) : control_(control), steps_(first_step) {}

  // The step counter, which runs on from call to call.
  uint64_t steps() const { return steps_; }

  // The call's first signal() shows this request to the peers.
  void begin_call(const WorkRequest& request) {
    ++calls_;
    request_of(control_.rank()) = request;
  }

  // A rank's request for the current call. Two slots alternate, since a peer may be one call ahead,
  // but never two.
  WorkRequest& request_of(int rank) const {
    return control_.page().rank(rank).requests[calls_ % 2];
  }

  void signal() {
    // Pairs with the acquire in ControlBlock::await_ranks: a step's writes come before its count.
    store_release(control_.own().steps, ++steps_);
    ring_doorbell(control_.own().doorbell);
  }

  // Waits until all ranks have signalled as often as this one. In a call's step 1 it also compares
  // their requests. If it returns false, error() has the cause.
  bool wait(uint32_t step) {
    Result<> outcome = control_.await_ranks(&RankPage::steps, steps_, calls_);
    if (outcome && step == 1) outcome = compare_requests();
    if (!outcome) error_ = outcome.error();
    return static_cast<bool>(outcome);
  }
  const Error& error() const { return error_; }

  // See qr_decline(). Every call starts with one signal and one wait, so the ranks' step counters
  // still agree afterwards.
  Error decline() {
    signal();
    return wait(1) ? declined() : error_;
  }

 private:
  static Error declined() { return {Status::kDeclined, "a rank declined"}; }

  Result<> compare_requests() const {
    const WorkRequest& ours = request_of(control_.rank());
    int different = -1;
    for (int peer = control_.world() - 1; peer >= 0; --peer) {
      const WorkRequest& theirs = request_of(peer);
      if (theirs.signature != ours.signature || theirs.route != ours.route) different = peer;
    }
    if (different < 0) return Ok{};
    for (int peer = 0; peer < control_.world(); ++peer) {
      if (read_signature(request_of(peer).signature).collective == Collective::kDecline)
        return declined();
    }
    return control_.raise(make_mismatch(calls_, control_.rank(), ours.signature, different,
                                        request_of(different).signature));
  }

  ControlBlock& control_;
  uint64_t calls_ = 0;
  uint64_t steps_;
  Error error_;
};

}  // namespace qr::cpu
