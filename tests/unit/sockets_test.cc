#include "daemon/planning/sockets.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <thread>

#include "tests/support/cores.h"

namespace qr::daemon {
namespace {

int runs_in(std::vector<int> sockets) { return count_runs(sockets); }

TEST(Sockets, OnlyEqualRunsOfSeveralRanksCount) {
  EXPECT_EQ(runs_in({0, 0, 1, 1}), 2);
  EXPECT_EQ(runs_in({3, 3, 3, 0, 0, 0, 1, 1, 1}), 3);
  for (const std::vector<int>& sockets : {std::vector{0},
                                          {0, 0, 0, 0},
                                          {0, 1},
                                          {0, 1, 0, 1},
                                          {0, 0, 0, 1},
                                          {0, 0, 1, 1, 1},
                                          {0, 0, 1, 1, 0, 0},
                                          {0, 0, -1, -1}}) {
    EXPECT_EQ(runs_in(sockets), 0) << testing::PrintToString(sockets);
  }
}

TEST(Sockets, ARankIsOnASocketIfItIsBoundWithinIt) {
  const std::vector<int> cores = test::allowed_cores();
  if (cores.size() < 2) GTEST_SKIP() << "this needs two cores";
  const test::ScopedVariable machine = test::socket_for_each_core();
  const Sockets sockets;
  std::jthread([&] {
    test::bind_to(cores[0]);
    const pid_t first = gettid();
    std::jthread([&] {
      test::bind_to(cores[1]);
      EXPECT_EQ(sockets.runs_of(std::array{first, first, gettid(), gettid()}), 2);
      EXPECT_EQ(sockets.runs_of(std::array{getpid(), getpid(), gettid(), gettid()}), 0);
    }).join();
  }).join();
}

}  // namespace
}  // namespace qr::daemon
