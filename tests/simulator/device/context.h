// What the runtime's calls share: the thread's GPU and last error, streams' handles, and capture.
#pragma once

#include <vector>

#include "tests/simulator/device/api.h"
#include "tests/simulator/device/stream.h"

namespace qr::sim {

// Queues operations on a stream: at once, or at each replay of a graph.
using Command = std::function<void(Stream&)>;

// Branches are replayed one after another, in the order of their capture.
struct Graph {
  uint64_t id = 0;
  std::vector<Command> commands;
  std::vector<Command> at_end;
};

// The number in the node of the thread's GPU.
int current_gpu();

// Records an error as the thread's last. After a fault, every outcome is that.
simError_t outcome(simError_t code = simSuccess);

// Calls `body` with the stream that a handle stands for, if any.
simError_t with_stream(simStream_t handle, const std::function<simError_t(Stream&)>& body);

simError_t submit(simStream_t handle, const Command& command);

}  // namespace qr::sim
