#include <gtest/gtest.h>

#include <set>

#include "kernels/hip/identity.h"

namespace qr::gpu::vendor {
namespace {

Uuid uuid_of(std::string_view text) {
  Uuid uuid{};
  std::ranges::copy(text, uuid.begin());
  return uuid;
}

TEST(HipIdentity, EveryPartitionOfEveryGpuHasItsOwn) {
  std::set<Uuid> found;
  int bus = 0;
  for (const char* reported : {"5a1e3c0ffee00001", "5a1e3c0ffee00002", "XX", "XX"}) {
    ++bus;
    for (int partition = 0; partition < 8; ++partition)
      found.insert(identify(uuid_of(reported), {0, bus, 0, partition}));
  }
  EXPECT_EQ(found.size(), 32U);
}

// A released library reports this, and must still meet the daemon's.
TEST(HipIdentity, AWholeGpuKeepsItsUuid) {
  EXPECT_EQ(identify(uuid_of("5a1e3c0ffee00001"), {0, 3, 0, 0}), uuid_of("5a1e3c0ffee00001"));
}

TEST(HipIdentity, OnlyKnownArchitecturesAreTrustedWithPeerWrites) {
  EXPECT_TRUE(architecture_orders_peer_writes("gfx942:sramecc+:xnack-"));
  EXPECT_TRUE(architecture_orders_peer_writes("gfx90a"));
  for (const char* other : {"gfx1100", "gfx1201", "gfx908:xnack-", "gfx9420", ""})
    EXPECT_FALSE(architecture_orders_peer_writes(other)) << other;
}

}  // namespace
}  // namespace qr::gpu::vendor
