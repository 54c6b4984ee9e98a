// Keeps a communicator's calls in host order when they go to different streams.
#pragma once

#include "kernels/gpu/host/gpu.h"

namespace qr::gpu {

// 0 if the stream is not being captured into a graph.
Result<uint64_t> capture_id(Stream stream);

class StreamOrder {
 public:
  static Result<StreamOrder> create(const Gpu& gpu, bool orders_graphs);

  // Queues nothing while the stream stays the same.
  Result<> before_call(Stream stream);
  // Records an event now, because the stream may be destroyed before the next call needs one.
  Result<> after_call(Stream stream);

  // Of the call that is being queued.
  bool is_captured() const { return capture_ != 0; }

  // Makes each stream wait for what is queued on the others.
  Result<> join(std::span<void* const> streams) const;
  // Waits on the host for the last call outside a graph.
  Result<> await_last_call() const;

 private:
  // Captured and eager calls form separate chains, since a captured event stays within its graph.
  struct Chain {
    OwnedEvent event;
    uint64_t capture = 0;
    uint64_t stream = 0;
    bool recorded = false;
  };

  Chain eager_;
  Chain captured_;
  OwnedEvent joined_;
  uint64_t capture_ = 0;  // this and stream_ describe the call that is being queued
  uint64_t stream_ = 0;

  // If set, each graph waits for the eager chain's event and records it after its calls. That
  // orders replays with each other and with eager calls.
  bool orders_graphs_ = false;
  QR_GPU(GraphNode_t) record_node_ = nullptr;  // the node that records it, in the latest capture
};

}  // namespace qr::gpu
