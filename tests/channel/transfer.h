// A send and a receive between two ranks, made of nothing but PeerChannel.
#pragma once

#include "kernels/gpu/channel/group_view.h"

namespace qr::test {

inline constexpr uint32_t kTransferThreads = 512;
// A header and then the data. Two such slots take turns.
inline constexpr uint32_t kTransferSlotBytes = 16 + 16 * kKiB;

struct Transfer {
  gpu::GroupView group;
  uint32_t peer;
  bool sends;
  std::byte* data;
  // In device memory. The sender's kernel reads it, and the receiver's writes it.
  uint32_t* atoms;
};

void launch_transfer(const Transfer& transfer, void* stream);

}  // namespace qr::test
