// Who runs a call: qreduce (kTaken), or else MPI, for the reason named.
#pragma once

#include <cstdint>

namespace qr::mpi {

// Where ranks have different objections, their vote gives the last of them in this order.
enum class Way : uint8_t {
  kTaken,
  kGpuMemory,
  kOperation,
  kDatatype,
  kInterCommunicator,
  kSize,
  kNodes,
  kNoGroup,
  kArguments,
  kCollective,  // one that the drop-in never takes
};

}  // namespace qr::mpi
