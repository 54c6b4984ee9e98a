// What the library offers to adapters.
#include <thread>

#include "tests/control/fixture.h"

namespace qr::test {
namespace {

using Adapter = DaemonTest;

TEST_F(Adapter, ADeclinedCallWritesNothingAndTheGroupGoesOn) {
  const Ranks ranks = join_all("g", 3, options());
  const auto act = [&](int rank) {
    for (const size_t count : {1, 300'000}) {
      std::vector<int32_t> values(count, rank);
      const auto reduce = [&] {
        ranks[rank].all_reduce(values.data(), values.data(), count, QR_I32);
      };
      EXPECT_THAT(rank == 1 ? outcome(qr_decline(ranks[1].get())) : outcome(reduce),
                  FailsWith(QR_DECLINED, "declined"));
      EXPECT_THAT(values, testing::Each(rank));
      reduce();
      EXPECT_THAT(values, testing::Each(3));
    }
  };
  const std::array threads{std::jthread(act, 0), std::jthread(act, 1), std::jthread(act, 2)};
}

TEST_F(Adapter, TheWaitHookCanEndAJoinAndACall) {
  std::atomic<int> calls_left = 3;
  qr_comm_options hooked = options();
  hooked.on_wait = [](void* left) { return --*static_cast<std::atomic<int>*>(left) < 0 ? 1 : 0; };
  hooked.on_wait_context = &calls_left;
  hooked.on_wait_us = 1000;
  EXPECT_THAT(outcome([&] { qreduce::Communicator("alone", 0, 2, hooked); }),
              FailsWith(QR_ABORTED, "ended the wait"));

  calls_left = 1'000'000;
  const Ranks ranks = join_all("g", 2, hooked);
  calls_left = 3;
  EXPECT_THAT(outcome([&] { ranks[0].barrier(); }), FailsWith(QR_ABORTED, "rank 0"));
  EXPECT_EQ(ranks[1].status(), QR_ABORTED);
}

TEST_F(Adapter, AFinishedRankKeepsItsBuffersAndFreesItsName) {
  const qreduce::Communicator comm("g", 0, 1, options());
  const qreduce::Buffer buffer = comm.allocate(4);
  *buffer.data<int>() = 7;
  EXPECT_EQ(qr_comm_finish(comm.get()), QR_OK);
  EXPECT_THAT(outcome([&] { comm.barrier(); }), FailsWith(QR_INVALID_ARGUMENT, "has left"));
  EXPECT_EQ(join_all("g", 2, options()).size(), 2U);
  EXPECT_EQ(*buffer.data<int>(), 7);
}

TEST_F(Adapter, AProbeTellsDaemonsApart) {
  const auto id_at = [](const std::filesystem::path& runtime_dir) {
    qr_comm_options where{sizeof where};
    where.runtime_dir = runtime_dir.c_str();
    uint64_t id = 0;
    return qr_daemon_probe(&where, &id) == QR_OK ? id : 0;
  };
  const auto other = cli::PrivateDaemon::start({"--log-level", "off"});
  EXPECT_NE(id_at(folder()), 0U);
  EXPECT_EQ(id_at(folder()), id_at(folder()));
  EXPECT_NE(id_at(folder()), id_at((*other)->folder()));
  EXPECT_EQ(id_at(folder() / "empty"), 0U);
}

}  // namespace
}  // namespace qr::test
