// What counts towards a deadline, and what may happen after one.
#include <csignal>
#include <thread>

#include "tests/fault/job.h"

namespace qr::test {
namespace {

constexpr uint32_t kTimeoutMs = 1500;

class Deadline : public FaultTest {
 protected:
  // As Slurm does. Rank 0 has begun to wait, and rank 1 goes on only afterwards.
  void suspend_past_the_deadline(const Job& job) const {
    job.await_ready();
    std::this_thread::sleep_for(200ms);
    for (const int number : {SIGSTOP, SIGCONT}) {
      job.signal_all(number);
      kill(daemon_pid(), number);
      std::this_thread::sleep_for(number == SIGSTOP ? 1ms * kTimeoutMs + 500ms : 100ms);
    }
  }

  static void come_late_if_rank_1(const Rank& me) {
    me.meet_peers();
    if (me.rank() == 1) me.await_go();
  }
};

INSTANTIATE_TEST_SUITE_P(, Deadline, testing::ValuesIn(both_executors()),
                         testing::PrintToStringParamName());

TEST_P(Deadline, ASuspensionDoesNotCountInAJoin) {
  const Job job(2, options(kTimeoutMs), [](Rank& me) {
    me.platform();
    come_late_if_rank_1(me);
    EXPECT_EQ(me.reduce(me.join()), "QR_OK");
  });
  suspend_past_the_deadline(job);
}

TEST_P(Deadline, ASuspensionDoesNotCountInACall) {
  const Job job(2, options(), [](Rank& me) {
    const qreduce::Communicator comm = me.join();
    comm.set_timeout(kTimeoutMs);
    come_late_if_rank_1(me);
    EXPECT_EQ(me.reduce(comm), "QR_OK");
  });
  suspend_past_the_deadline(job);
}

TEST_P(Deadline, ASuspensionDoesNotCountInAnAllocation) {
  const Job job(2, options(), [](Rank& me) {
    const qreduce::Communicator comm = me.join();
    comm.set_timeout(kTimeoutMs);
    come_late_if_rank_1(me);
    EXPECT_EQ(outcome([&] { comm.allocate(kMiB); }), "QR_OK");
  });
  suspend_past_the_deadline(job);
}

TEST_P(Deadline, StillPassesAfterASuspension) {
  Job job(2, options(), [](Rank& me) {
    const qreduce::Communicator comm = me.join();
    comm.set_timeout(kTimeoutMs);
    come_late_if_rank_1(me);
    EXPECT_THAT(me.reduce(comm), FailsWith(QR_TIMEOUT, "for rank 1"));
  });
  suspend_past_the_deadline(job);
  job.finish(0);
}

TEST_P(Deadline, CanBeChangedAndRestored) {
  Job job(2, options(600'000), [](Rank& me) {
    const qreduce::Communicator comm = me.join();
    comm.set_timeout(100);
    comm.set_timeout(0);
    EXPECT_EQ(comm.info().timeout_ms, 600'000U);
    std::this_thread::sleep_for(me.rank() * 400ms);
    EXPECT_EQ(me.reduce(comm), "QR_OK");
    if (me.rank() == 1) return me.await_go();
    comm.set_timeout(100);
    EXPECT_THAT(me.reduce(comm), FailsWith(QR_TIMEOUT, "for rank 1"));
  });
  job.finish(0);
}

TEST_P(Deadline, ALatePeerWritesNothingIntoBuffersThatARankHasTakenBack) {
  constexpr size_t kCount = kMiB;
  Job(2, options(), [](Rank& me) {
    const qreduce::Communicator comm = me.join();
    const qreduce::Buffer buffer = comm.allocate(4 * kCount);
    const auto stream = me.platform().make_stream();
    const Array reused = filled(kCount, 7);
    me.platform().write(buffer.data(), filled(kCount, 1));
    me.meet_peers();
    // On a GPU, rank 1 has queued its call before the group fails.
    if (me.rank() == 0) comm.set_timeout(200);
    if (me.rank() == 1) me.platform().delay(1500ms, stream.get());
    (void)qr_all_reduce(comm.get(), buffer.data(), buffer.data(), kCount, QR_F32, QR_SUM,
                        QR_CODEC_EXACT, stream.get());
    me.platform().write(buffer.data(), reused);
    me.meet_peers();
    EXPECT_THAT(outcome(comm.status()), FailsWith(QR_TIMEOUT, "for rank 1"));
    EXPECT_TRUE(me.platform().read(buffer.data(), QR_F32, kCount) == reused);
  });
}

// Rank 0 gives up while the daemon is reading its buffer, and rank 1 wakes only after the daemon's
// kernels have ended. A simulated GPU is slow enough for that.
TEST_P(Deadline, ASumOfABufferThatARankHasTakenBackIsNotCalledGood) {
  if (!on_gpu() || !by_daemon()) GTEST_SKIP() << "only for a GPU's daemon executor";
  constexpr size_t kCount = 4 * kMiB;
  const Job job(2, options(), [](Rank& me) {
    const qreduce::Communicator comm = me.join();
    const qreduce::Buffer buffer = comm.allocate(4 * kCount);
    const auto sum = [&] { comm.all_reduce(buffer.data(), buffer.data(), kCount, QR_F32); };
    me.platform().write(buffer.data(), filled(kCount, 1));
    me.meet_peers();
    const auto start = Clock::now();
    sum();
    comm.synchronize();
    const auto call_time = Clock::now() - start;

    sum();
    me.meet_peers();
    std::this_thread::sleep_for(call_time / (me.rank() == 0 ? 4 : 8));
    if (me.rank() == 0) {
      comm.abort();
      std::this_thread::sleep_for(4 * call_time);
    } else {
      (void)raise(SIGSTOP);
    }
    const bool is_right = me.platform().read(buffer.data(), QR_F32, kCount) == filled(kCount, 4);
    EXPECT_TRUE(is_right || comm.info().has_failed_call != 0);
    me.meet_peers();
  });
  job.await_ready(5);
  EXPECT_TRUE(eventually([&] { return kill(job.pid(1), SIGCONT) == 0 && job.times_ready() == 6; }));
}

}  // namespace
}  // namespace qr::test
