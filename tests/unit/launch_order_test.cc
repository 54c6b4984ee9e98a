#include "client/adapters/nccl/launch_order.h"

#include <gmock/gmock.h>

namespace qr::nccl {
namespace {

using testing::ElementsAre;

const std::array<int, 4> kRanks{};

TEST(LaunchOrder, TheRanksOfOneThreadTakeTurns) {
  std::vector<Caller> calls(3, {"a", &kRanks[0]});
  calls.insert(calls.end(), 3, {"a", &kRanks[1]});
  EXPECT_THAT(launch_order(calls), ElementsAre(0, 3, 1, 4, 2, 5));
}

// Other processes launch in the order of their calls, and all must agree.
TEST(LaunchOrder, CommunicatorsKeepTheOrderOfTheirCalls) {
  const Caller a{"a", &kRanks[0]};
  const Caller b{"b", &kRanks[1]};
  EXPECT_THAT(launch_order(std::array{a, a, b, a, b}), ElementsAre(0, 1, 2, 3, 4));
  const Caller other_a{"a", &kRanks[2]};
  const Caller other_b{"b", &kRanks[3]};
  EXPECT_THAT(launch_order(std::array{a, b, a, other_a, other_b, other_a}),
              ElementsAre(0, 3, 1, 4, 2, 5));
}

}  // namespace
}  // namespace qr::nccl
