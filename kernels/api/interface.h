// What the interfaces in this folder have in common. They are all that the library, the daemon and
// the tuner know of CUDA, HIP and the CPU.
#pragma once

#include <vector>

#include "proto/wire/attach.h"

namespace qr {

class Interface {
 public:
  Interface() = default;
  Interface(const Interface&) = delete;
  Interface& operator=(const Interface&) = delete;
  virtual ~Interface() = default;
};

struct GpuDescription {
  DeviceInfo info;
  std::vector<Uuid> peers;  // to which the driver reports peer access
  // Whether a peer's flag cannot overtake the data that the peer wrote before it.
  bool orders_peer_writes = true;
};

}  // namespace qr
