// What the two staged protocols, SimpleProtocol and LlProtocol, have in common.
#pragma once

#include <cstdint>

namespace qr::gpu {

enum class Exchange : uint8_t {
  kInputs,  // a rank's whole tile, to all
  kShares,  // share r of a rank's tile, to rank r
  kSums,    // a rank's summed share, to all
};

// One rank to receive from.
struct Source {
  uint32_t rank;
  uint32_t size_bytes;  // 0 if nothing is to be read. LlProtocol only tests it.
};

}  // namespace qr::gpu
