// What follows from an AMD GPU's UUID, PCI address and architecture name. It needs no HIP, so that
// it can be tested anywhere.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <string_view>

#include "proto/wire/types.h"

namespace qr::gpu::vendor {

struct PciAddress {
  int domain;
  int bus;
  int device;
  int function;  // the number of a partition, on a GPU that has them
};

// Returns an id that is unique to a GPU or partition. `reported` is HIP's UUID: 16 hexadecimal
// characters, or fewer on a GPU that has none.
inline Uuid identify(Uuid reported, const PciAddress& address) {
  if (reported.back() == 0) {
    const std::array place{address.domain, address.bus, address.device};
    std::memcpy(reported.data(), place.data(), sizeof place);
  }
  // Before ROCm 7 all partitions of a GPU report the same UUID. So the partition's number goes in
  // the top bits of the last characters, which ASCII leaves clear.
  for (int bit = 0; bit < 3; ++bit) reported[15 - bit] |= (address.function >> bit & 1) << 7;
  return reported;
}

// On architectures other than these, a peer's writes over PCIe linger in the host data path (HDP)
// cache, which RCCL flushes before each flag. `architecture` is like "gfx942:sramecc+:xnack-".
inline bool architecture_orders_peer_writes(std::string_view architecture) {
  constexpr std::array<std::string_view, 3> kCoherent{"gfx90a", "gfx942", "gfx950"};
  return std::ranges::count(kCoherent, architecture.substr(0, architecture.find(':'))) != 0;
}

}  // namespace qr::gpu::vendor
