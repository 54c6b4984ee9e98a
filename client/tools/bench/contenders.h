// The libraries that a run compares. Both functions are collective.
#pragma once

#include "client/tools/bench/contender.h"
#include "qreduce.hpp"

namespace qr::bench {

// On an NVIDIA GPU these include the unfused baseline of the fused operations (see separate.h).
void add_qreduce(const Arena& arena, const qreduce::Communicator& comm, const char* library,
                 std::vector<Contender>& contenders);

// Adds NCCL on an NVIDIA GPU and MPI on the CPU. Returns that library's name, or why there is none.
std::string add_peer(const Arena& arena, std::vector<Contender>& contenders);

}  // namespace qr::bench
