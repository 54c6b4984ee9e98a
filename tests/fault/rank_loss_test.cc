#include <cmath>
#include <csignal>
#include <thread>

#include "tests/fault/job.h"

namespace qr::test {
namespace {

QR_FAULT_SUITE(RankLoss);

TEST_P(RankLoss, SurvivorsNameTheKilledRankAndANewGroupWorks) {
  if (!may_kill()) GTEST_SKIP() << "not under MPS";
  Job job(3, options(), [](Rank& me) {
    const qreduce::Communicator comm = me.join();
    EXPECT_EQ(me.reduce(comm), "QR_OK");
    me.get_ready();
    EXPECT_THAT(me.reduce_until_failure(comm), FailsWith(QR_PEER_LOST, "rank 1"));
    EXPECT_LT(me.since_event(), kNoticeWithin);
    EXPECT_EQ(comm.info().culprit, 1);
    EXPECT_EQ(comm.info().has_failed_call, 1U);
    me.await_go();
  });
  job.await_ready();
  job.kill(1);
  // The survivors still hold the old group.
  Job(2, options(), [](Rank& me) { EXPECT_EQ(me.reduce(me.join()), "QR_OK"); });
}

TEST_P(RankLoss, ADeathBetweenCallsPoisonsOnlyTheNextAndSurvivorsMayJoinAgain) {
  if (!may_kill()) GTEST_SKIP() << "not under MPS";
  Job job(2, options(), [](Rank& me) {
    const qreduce::Communicator comm = me.join();
    EXPECT_EQ(me.reduce(comm), "QR_OK");
    me.get_ready();
    EXPECT_TRUE(eventually([&] { return comm.status() != QR_OK; }));
    EXPECT_EQ(comm.info().has_failed_call, 0U);
    EXPECT_THAT(me.reduce(comm), FailsWith(QR_PEER_LOST, "rank 1"));
    EXPECT_EQ(comm.info().has_failed_call, 1U);
    const qreduce::Communicator alone("test", 0, 1, me.options());
    alone.barrier();
    EXPECT_EQ(outcome(qr_comm_synchronize(alone.get(), nullptr)), "QR_OK");
  });
  job.await_ready();
  job.kill(1);
}

TEST_P(RankLoss, ADeathEndsAReceiveAndNamesThePeer) {
  if (!may_kill()) GTEST_SKIP() << "not under MPS";
  Job job(2, options(), [](Rank& me) {
    const qreduce::Communicator comm = me.join();
    const Memory values = me.platform().upload(filled(1 << 16, 1));
    me.get_ready();
    if (me.rank() == 1) me.await_go();
    const auto receive = [&] {
      comm.recv(values.get(), 1 << 16, QR_F32, 1);
      comm.synchronize();
    };
    EXPECT_THAT(outcome(receive), FailsWith(QR_PEER_LOST, "rank 1"));
    EXPECT_LT(me.since_event(), kNoticeWithin);
  });
  job.await_ready();
  std::this_thread::sleep_for(100ms);
  job.kill(1);
}

TEST_P(RankLoss, ADeathEndsAWaitForABuffer) {
  if (!may_kill()) GTEST_SKIP() << "not under MPS";
  Job job(2, options(), [](Rank& me) {
    const qreduce::Communicator comm = me.join();
    me.get_ready();
    if (me.rank() == 1) me.await_go();
    EXPECT_THAT(outcome([&] { comm.allocate(kMiB); }), FailsWith(QR_PEER_LOST, "rank 1"));
    EXPECT_LT(me.since_event(), kNoticeWithin);
  });
  job.await_ready();
  std::this_thread::sleep_for(100ms);
  job.kill(1);
}

TEST_P(RankLoss, ARankThatLeavesFailsOnlyTheCallsThatItDidNotMake) {
  Job job(3, options(), [](Rank& me) {
    const qreduce::Communicator comm = me.join();
    EXPECT_EQ(me.reduce(comm), "QR_OK");
    me.get_ready();
    if (me.rank() == 2) return;
    me.await_go();
    EXPECT_THAT(me.reduce(comm), FailsWith(QR_PEER_LOST, "call 2", "rank 2 left"));
  });
  job.await_ready();
}

TEST_P(RankLoss, AnAllocationAfterAPeerHasFinishedFailsAtOnce) {
  // A wait for this deadline would count as a hang.
  Job(2, options(600'000), [](Rank& me) {
    const qreduce::Communicator comm = me.join();
    if (me.rank() == 1) EXPECT_EQ(qr_comm_finish(comm.get()), QR_OK);
    me.meet_peers();
    if (me.rank() == 0) {
      EXPECT_THAT(outcome([&] { comm.allocate(kMiB); }), FailsWith(QR_PEER_LOST, "rank 1 left"));
    }
    me.meet_peers();
  });
}

TEST_P(RankLoss, APeerThatLeavesAndExitsIsNoFailure) {
  Job job(2, options(), [](Rank& me) {
    const qreduce::Communicator comm = me.join();
    EXPECT_EQ(me.reduce(comm), "QR_OK");
    if (me.rank() == 1) return;
    me.await_go();
    std::this_thread::sleep_for(100ms);
    EXPECT_EQ(outcome(comm.status()), "QR_OK");
  });
  job.finish(1);
}

TEST_P(RankLoss, AFrozenRankIsNamedAtTheDeadline) {
  Job job(3, options(3000), [](Rank& me) {
    me.platform();
    me.get_ready();
    me.await_go();
    const qreduce::Communicator comm = me.join();
    if (me.rank() == 1) (void)raise(SIGSTOP);
    const auto start = Clock::now();
    EXPECT_THAT(me.reduce(comm), FailsWith(QR_TIMEOUT, "for rank 1"));
    EXPECT_TRUE(me.rank() == 1 || Clock::now() - start > 2s);
    EXPECT_EQ(comm.info().culprit, 1);
  });
  job.await_ready();
  job.go();
  job.finish(0);
  job.finish(2);
  kill(job.pid(1), SIGCONT);
}

TEST_P(RankLoss, AJoinNamesTheRankThatNeverCame) {
  Job job(3, options(1000), [](Rank& me) {
    me.platform();
    me.get_ready();
    me.await_go();
    if (me.rank() == 1) return;
    EXPECT_THAT(outcome([&] { me.join(); }), FailsWith(QR_TIMEOUT, "for rank 1 to join"));
  });
  job.await_ready();
}

TEST_P(RankLoss, AnAbortFromAnotherThreadEndsEveryWait) {
  Job(3, options(), [](Rank& me) {
    const qreduce::Communicator comm = me.join();
    std::jthread aborter([&] {
      std::this_thread::sleep_for(300ms);
      if (me.rank() == 0) comm.abort();
    });
    if (me.rank() == 2) EXPECT_TRUE(eventually([&] { return comm.status() != QR_OK; }));
    EXPECT_THAT(me.reduce(comm), FailsWith(QR_ABORTED, "rank 0 aborted"));
  });
}

TEST_P(RankLoss, AFailureTouchesNoOtherGroup) {
  Job(2, options(), [](Rank& me) {
    const qreduce::Communicator failing = me.join("failing");
    const qreduce::Communicator sound = me.join("sound");
    failing.abort();
    EXPECT_EQ(me.reduce(sound), "QR_OK");
  });
}

TEST_P(RankLoss, LeavingIsQuickWithAPeerGoneAndAGraphAlive) {
  Job job(2, options(), [](Rank& me) {
    auto comm = std::make_unique<qreduce::Communicator>(me.join());
    const auto stream = me.platform().make_stream();
    const Memory memory = me.platform().upload(Array(QR_F32, 100));
    Work call = [&] {
      (void)qr_all_reduce(comm->get(), memory.get(), memory.get(), 100, QR_F32, QR_SUM,
                          QR_CODEC_EXACT, stream.get());
    };
    if (!by_daemon()) call = me.platform().capture(stream.get(), call);
    me.get_ready();
    // The peer has nothing in flight when it is killed.
    me.await_go();
    const auto start = Clock::now();
    call();
    if (on_gpu()) EXPECT_TRUE(std::isnan(me.platform().read(memory.get(), QR_F32, 100).get(99)));
    comm.reset();
    EXPECT_LT(Clock::now() - start, 1s);
  });
  job.await_ready();
  job.kill(1);
}

}  // namespace
}  // namespace qr::test
