// Races that the soak can only hit by chance, each forced by stopping processes.
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <thread>

#include "tests/fault/job.h"

namespace qr::test {
namespace {

using qreduce::Communicator;

QR_FAULT_SUITE(UnluckyMoment);

// A wait for this deadline would count as a hang.
constexpr uint32_t kNeverMs = 600'000;

void let_things_settle() { std::this_thread::sleep_for(200ms); }

pid_t watcher_of(pid_t rank) {
  for (const auto& thread :
       std::filesystem::directory_iterator("/proc/" + std::to_string(rank) + "/task")) {
    std::string name;
    std::ifstream(thread.path() / "comm") >> name;
    if (name == "qreduce-watch") return std::stoi(thread.path().filename());
  }
  return -1;
}

TEST_P(UnluckyMoment, ARankThatDiesAsItAsksForAConnectionIsReportedAsLost) {
  if (!may_kill()) GTEST_SKIP() << "not under MPS";
  Job job(2, options(kNeverMs), [](Rank& me) {
    const Communicator comm = me.join();
    const Memory values = me.platform().upload(filled(8, 1));
    me.get_ready();
    me.await_go();
    if (me.rank() == 1) comm.send(values.get(), 8, QR_F32, 0);
    EXPECT_THAT(me.reduce(comm), FailsWith(QR_PEER_LOST, "rank 1"));
  });
  job.await_ready();
  // The daemon finds the request before anyone has seen the death.
  for (const pid_t pid : {job.pid(0), daemon_pid()}) kill(pid, SIGSTOP);
  job.go();
  let_things_settle();
  job.kill(1);
  kill(daemon_pid(), SIGCONT);
  let_things_settle();
  kill(job.pid(0), SIGCONT);
}

// Its next call would look like a mismatch to that peer.
TEST_P(UnluckyMoment, NoRankGoesOnWhileAPeerAwaitsTheDaemonsAnswer) {
  const Job job(2, options(kNeverMs), [](Rank& me) {
    const Communicator comm = me.join();
    me.get_ready();
    if (me.rank() == 0) me.await_go();
    EXPECT_EQ(comm.newcomers(), 0U);
    me.get_ready();
    EXPECT_EQ(me.reduce(comm), "QR_OK");
  });
  job.await_ready();
  let_things_settle();
  kill(job.pid(1), SIGSTOP);
  let_things_settle();
  job.go();
  let_things_settle();
  EXPECT_EQ(job.times_ready(), 2);
  kill(job.pid(1), SIGCONT);
}

TEST_P(UnluckyMoment, AnAllocationEndsIfAPeerDiesBeforeItHasFoundTheNewDaemon) {
  if (!may_kill()) GTEST_SKIP() << "not under MPS";
  if (by_daemon() && backend_under_test() == QR_BACKEND_HIP) GTEST_SKIP() << "it is not adopted";
  Job job(2, options(kNeverMs), [](Rank& me) {
    const Communicator comm = me.join();
    me.get_ready();
    if (me.rank() == 0) me.await_go();
    EXPECT_THAT(outcome([&] { comm.allocate(100); }), FailsWith(QR_PEER_LOST, "rank 1"));
  });
  job.await_ready();
  let_things_settle();
  // Rank 0 gets its memory, and then waits to hear that rank 1 has mapped it too.
  kill(job.pid(1), SIGSTOP);
  job.go();
  let_things_settle();
  stop_daemon(SIGTERM);
  start_next_daemon();
  let_things_settle();
  job.kill(1);
}

TEST_P(UnluckyMoment, ARequestThatARestartHasCutOffReportsAPeersDeath) {
  if (!may_kill()) GTEST_SKIP() << "not under MPS";
  if (by_daemon() && backend_under_test() == QR_BACKEND_HIP) GTEST_SKIP() << "it is not adopted";
  Job job(3, options(kNeverMs), [](Rank& me) {
    const Communicator comm = me.join();
    me.get_ready();
    if (me.rank() != 0) me.await_go();
    EXPECT_THAT(outcome([&] { comm.allocate(100); }), FailsWith(QR_PEER_LOST, "rank 1"));
  });
  job.await_ready();
  let_things_settle();
  // Rank 2 records the death, so rank 0 wakes to both that and the old daemon's hang-up.
  kill(job.pid(0), SIGSTOP);
  stop_daemon(SIGTERM);
  start_next_daemon();
  job.kill(1);
  let_things_settle();
  kill(job.pid(0), SIGCONT);
}

TEST_P(UnluckyMoment, AGrowthEndsForAllOnceOneMemberHasGivenItUp) {
  if (on_gpu()) GTEST_SKIP() << "a GPU's driver needs descriptors too";
  Job(2, options(kNeverMs), [](Rank& me) {
    Communicator comm = me.join();
    // Rank 0 cannot even connect, so the daemon never hears of its failure.
    const rlimit few{8, 8};
    if (me.rank() == 0) ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &few), 0);
    while (me.rank() == 0 && dup(STDERR_FILENO) >= 0) {
    }
    EXPECT_THAT(outcome([&] { comm.grow(0b100); }),
                FailsWith(me.rank() == 0 ? QR_OUT_OF_MEMORY : QR_PEER_LOST));
    EXPECT_EQ(me.reduce(comm), "QR_OK");
  });
}

TEST_P(UnluckyMoment, ARestartIsNoCrashToAWatcherThatSeesItAfterTheAdoption) {
  if (on_gpu()) GTEST_SKIP() << "a GPU's watcher wakes for other reasons too";
  const Job job(1, options(), [](Rank& me) {
    const Communicator comm = me.join();
    me.get_ready();
    me.await_go();
    EXPECT_NO_THROW(comm.allocate(100));
    me.get_ready();
    for (int look = 0; look < 3; ++look) let_things_settle();
    EXPECT_EQ(me.reduce(comm), "QR_OK");
  });
  job.await_ready();
  let_things_settle();
  const pid_t watcher = watcher_of(job.pid(0));
  ASSERT_GT(watcher, 0);
  if (ptrace(PTRACE_SEIZE, watcher, 0, 0) != 0) GTEST_SKIP() << "it needs ptrace";
  // The watcher goes back into its poll(), and is held when that returns with the hang-up.
  for (const auto step : {PTRACE_INTERRUPT, PTRACE_SYSCALL}) {
    ptrace(step, watcher, 0, 0);
    waitpid(watcher, nullptr, __WALL);
  }
  ptrace(PTRACE_SYSCALL, watcher, 0, 0);
  stop_daemon(SIGTERM);
  waitpid(watcher, nullptr, __WALL);
  start_next_daemon();
  job.go();
  job.await_ready(2);
  ptrace(PTRACE_DETACH, watcher, 0, 0);
}

}  // namespace
}  // namespace qr::test
