#include <csignal>
#include <thread>

#include "tests/fault/holdings.h"

namespace qr::test {
namespace {

using qreduce::Buffer;
using qreduce::Communicator;

QR_FAULT_SUITE(Shrink);
QR_FAULT_SUITE(Grow);

// Large enough for a zero-copy call.
constexpr size_t kCount = 300'000;

Buffer buffer_of(Rank& me, const Communicator& comm, double value) {
  Buffer buffer = comm.allocate(kCount * sizeof(float));
  me.platform().write(buffer.data(), filled(kCount, value));
  return buffer;
}

bool holds(Rank& me, const Buffer& buffer, double value) {
  return me.platform().read(buffer.data(), QR_F32, kCount) == filled(kCount, value);
}

void sum(const Communicator& comm, const Buffer& buffer) {
  comm.all_reduce(buffer.data(), buffer.data(), kCount, QR_F32);
  comm.synchronize();
}

void expect_place(const Communicator& comm, int rank, int world) {
  EXPECT_EQ(std::pair(comm.info().rank, comm.info().world), std::pair(rank, world));
}

TEST_P(Shrink, SurvivorsKeepTheirOrderAndBuffersAndKnowWhatToRepeat) {
  if (!may_kill()) GTEST_SKIP() << "not under MPS";
  Job job(4, options(), [](Rank& me) {
    Communicator comm = me.join();
    // The ranks need not have freed the same buffers.
    Buffer freed = comm.allocate(100);
    const Buffer buffer = buffer_of(me, comm, me.rank() + 1);
    if (me.rank() == 2) freed = {};
    for (int call = 0; call < 3; ++call) EXPECT_EQ(me.reduce(comm), "QR_OK");
    me.get_ready();
    if (me.rank() == 1) me.await_go();
    // On a GPU these are all queued before the first fails.
    for (int call = 0; call < 3; ++call) (void)qr_barrier(comm.get(), nullptr);
    EXPECT_THAT(outcome([&] { comm.synchronize(); }), FailsWith(QR_PEER_LOST));

    qr_shrink_report report{};
    const Communicator survivors = comm.shrink({}, &report);
    expect_place(survivors, std::max(me.rank() - 1, 0), 3);
    EXPECT_EQ(report.gone, 0b10U);
    EXPECT_EQ(report.completed_calls, 3U);
    EXPECT_EQ(report.own_completed_calls, 3U);
    EXPECT_TRUE(holds(me, buffer, me.rank() + 1));
    sum(survivors, buffer);
    EXPECT_TRUE(holds(me, buffer, 1 + 3 + 4));
    EXPECT_EQ(me.reduce(survivors), "QR_OK");
    EXPECT_THAT(outcome([&] { comm.shrink(); }), FailsWith(QR_INVALID_ARGUMENT, "left"));
  });
  job.await_ready();
  std::this_thread::sleep_for(100ms);
  job.kill(1);
}

TEST_P(Shrink, ARankThatIsACallAheadLearnsThatItsPeerIsNot) {
  Job(2, options(), [](Rank& me) {
    Communicator comm = me.join();
    const Memory values = me.platform().upload(filled(8, 1));
    // The first gather connects the ranks. In the second, the sender does not wait for the root.
    comm.gather(values.get(), values.get(), 4, QR_F32, 0);
    if (me.rank() == 1) comm.gather(values.get(), nullptr, 4, QR_F32, 0);
    comm.synchronize();
    me.meet_peers();
    if (me.rank() == 0) {
      comm.abort();
      EXPECT_EQ(qr_gather(comm.get(), values.get(), values.get(), 4, QR_F32, 0, nullptr),
                QR_ABORTED);
    }
    qr_shrink_report report{};
    const Communicator same = comm.shrink({}, &report);
    EXPECT_EQ(report.gone, 0U);
    EXPECT_EQ(report.completed_calls, 1U);
    EXPECT_EQ(report.own_completed_calls, 1U + me.rank());
    EXPECT_EQ(me.reduce(same), "QR_OK");
  });
}

TEST_P(Shrink, AFrozenRankIsExcludedAndCannotWriteIntoTheNewGroup) {
  if (!may_kill()) GTEST_SKIP() << "not under MPS";
  Job job(3, options(on_gpu() ? 5000 : 1000), [](Rank& me) {
    Communicator comm = me.join();
    Buffer buffer = buffer_of(me, comm, 0);
    me.get_ready();
    while (outcome([&] { sum(comm, buffer); }) == "QR_OK") {
    }
    if (me.rank() == 2) {
      EXPECT_THAT(outcome([&] { comm.shrink(); }), FailsWith(QR_EXCLUDED, "rank 2"));
      me.platform().write(buffer.data(), filled(kCount, 9));
      return;
    }
    const bool cannot_move = backend_under_test() == QR_BACKEND_HIP && !by_daemon();
    if (cannot_move) {
      EXPECT_THAT(outcome([&] { comm.shrink(); }), FailsWith(QR_UNSUPPORTED, "rank 2 may still"));
      buffer = {};
    }
    const Communicator survivors = comm.shrink();
    if (cannot_move) buffer = buffer_of(me, survivors, 0);
    expect_place(survivors, me.rank(), 2);
    me.platform().write(buffer.data(), filled(kCount, 1));
    me.get_ready();
    me.await_go();
    sum(survivors, buffer);
    EXPECT_TRUE(holds(me, buffer, 2));
  });
  job.await_ready();
  std::this_thread::sleep_for(20ms);
  kill(job.pid(2), SIGSTOP);
  job.await_ready(5);
  kill(job.pid(2), SIGCONT);
  job.finish(2);
}

TEST_P(Shrink, DropsRanksFromAHealthyGroupWhosePeersAreInACall) {
  // A wait for this deadline would count as a hang.
  Job(4, options(600'000), [](Rank& me) {
    Communicator comm = me.join();
    EXPECT_EQ(me.reduce(comm), "QR_OK");
    EXPECT_THAT(outcome([&] { comm.shrink({.drop = 1 << 4}); }),
                FailsWith(QR_INVALID_ARGUMENT, "rank 4"));
    me.meet_peers();
    if (me.rank() == 1) {
      EXPECT_THAT(outcome([&] { comm.shrink(); }), FailsWith(QR_EXCLUDED));
    } else if (me.rank() != 0) {
      if (me.rank() == 2) EXPECT_THAT(me.reduce(comm), FailsWith(QR_PEER_LOST, "left"));
      // Rank 0 never calls.
      const Communicator rest = comm.shrink({.drop = me.rank() == 3 ? 0b11U : 0U});
      expect_place(rest, me.rank() - 2, 2);
      EXPECT_EQ(me.reduce(rest), "QR_OK");
    }
    me.meet_peers();
    if (me.rank() == 0) EXPECT_THAT(outcome([&] { comm.shrink(); }), FailsWith(QR_EXCLUDED));
  });
}

TEST_P(Shrink, ADeathDuringTheSurvivorsJoinStartsAnotherAttempt) {
  if (!may_kill()) GTEST_SKIP() << "not under MPS";
  Job job(4, options(600'000), [](Rank& me) {
    Communicator comm = me.join();
    me.get_ready();
    EXPECT_TRUE(eventually([&] { return comm.status() != QR_OK; }));
    me.get_ready();
    qr_shrink_report report{};
    const Communicator survivors = comm.shrink({}, &report);
    EXPECT_EQ(report.gone, 0b101U);
    expect_place(survivors, me.rank() / 2, 2);
    EXPECT_EQ(me.reduce(survivors), "QR_OK");
  });
  job.await_ready();
  // The survivors agree without the daemon, and then wait for it.
  kill(daemon_pid(), SIGSTOP);
  job.kill(0);
  job.await_ready(7);
  std::this_thread::sleep_for(300ms);
  job.kill(2);
  kill(daemon_pid(), SIGCONT);
}

TEST_P(Shrink, AShortTimeoutIsOnlyForRanksThatHaveNotCalled) {
  const Job job(2, options(), [](Rank& me) {
    Communicator comm = me.join();
    me.get_ready();
    me.await_go();
    me.meet_peers();
    EXPECT_EQ(comm.shrink({.timeout_ms = 500}).info().world, 2);
  });
  job.await_ready();
  kill(daemon_pid(), SIGSTOP);
  job.go();
  job.await_ready(4);
  std::this_thread::sleep_for(400ms);
  kill(job.pid(1), SIGSTOP);
  kill(daemon_pid(), SIGCONT);
  std::this_thread::sleep_for(1500ms);
  kill(job.pid(1), SIGCONT);
}

TEST_P(Shrink, GoesOnAfterTheDaemonHasCrashed) {
  if (!may_kill()) GTEST_SKIP() << "not under MPS";
  const Job job(2, options(), [](Rank& me) {
    Communicator comm = me.join();
    const Buffer buffer = buffer_of(me, comm, 2);
    me.get_ready();
    me.await_go();
    const Communicator same = comm.shrink();
    sum(same, buffer);
    EXPECT_TRUE(holds(me, buffer, 4));
  });
  job.await_ready();
  stop_daemon(SIGKILL);
  job.go();
  std::this_thread::sleep_for(200ms);
  start_next_daemon();
}

TEST_P(Shrink, ManyInARowLeaveNothingBehind) {
  if (on_gpu()) GTEST_SKIP() << "a GPU's driver keeps memory of its own";
  Job(2, options(), [&](Rank& me) {
    Communicator comm = me.join();
    const Buffer buffer = buffer_of(me, comm, 3);
    comm = comm.shrink();
    const Holdings own(getpid());
    const Holdings daemons = settled_holdings(daemon_pid());
    for (int round = 0; round < 50; ++round) comm = comm.shrink();
    EXPECT_TRUE(holds(me, buffer, 3));
    EXPECT_TRUE(Holdings(getpid()).is_within(own));
    EXPECT_TRUE(eventually([&] { return Holdings(daemon_pid()).is_within(daemons); }));
    comm.barrier();
  });
}

TEST_P(Grow, AReplacementTakesTheLostRankAndItsPartsOfTheBuffers) {
  const auto go_on = [](Rank& me, const Communicator& comm, const Buffer& buffer) {
    expect_place(comm, me.rank(), 3);
    sum(comm, buffer);
    EXPECT_TRUE(holds(me, buffer, 1 + 20 + 3));
    EXPECT_NO_THROW(comm.allocate(100));
    EXPECT_EQ(me.reduce(comm), "QR_OK");
  };
  const Job job(3, options(), [&](Rank& me) {
    Communicator comm = me.join();
    const Buffer buffer = buffer_of(me, comm, me.rank() + 1);
    if (me.rank() == 1) return me.get_ready();
    comm = comm.shrink();
    EXPECT_EQ(comm.newcomers(), 0U);
    me.get_ready();
    EXPECT_TRUE(eventually([&] { return comm.newcomers() == 0b10; }));
    go_on(me, comm.grow(0b10), buffer);
  });
  job.await_ready();
  Job(3, options(), [&](Rank& me) {
    if (me.rank() != 1) return;
    const Communicator comm = me.join();
    EXPECT_THAT(outcome([&] { comm.allocate(8); }), FailsWith(QR_INVALID_ARGUMENT, "1200000"));
    go_on(me, comm, buffer_of(me, comm, 20));
  });
}

TEST_P(Grow, TheGroupGoesOnIfNoNewcomerComes) {
  Job(2, options(), [](Rank& me) {
    Communicator comm = me.join();
    const Buffer buffer = buffer_of(me, comm, 1);
    EXPECT_THAT(outcome([&] { comm.grow(0b1000); }), FailsWith(QR_INVALID_ARGUMENT, "rank 3"));
    me.meet_peers();
    comm.set_timeout(1000);
    EXPECT_THAT(outcome([&] { comm.grow(0b100); }), FailsWith(QR_TIMEOUT, "rank 2"));
    comm.set_timeout(0);
    sum(comm, buffer);
    EXPECT_TRUE(holds(me, buffer, 2));
    EXPECT_THAT(outcome([&] { comm.grow(1 << me.rank()); }), FailsWith(QR_MISMATCH, "newcomers"));
  });
}

}  // namespace
}  // namespace qr::test
