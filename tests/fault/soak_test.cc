// Groups of random shapes make checked calls while ranks and the daemon are killed and frozen.
// QREDUCE_SOAK_FAULTS and QREDUCE_SOAK_SEED give another run.
#include <sys/wait.h>

#include <csignal>
#include <random>

#include "tests/fault/holdings.h"
#include "tests/support/setting.h"

namespace qr::test {
namespace {

using testing::AnyOf;
using testing::StartsWith;

constexpr uint32_t kDeadlineMs = 150;

// Rank::reduce fails the test if a wrong result is called good, and Job if a rank hangs.
class Soak : public FaultTest {
 protected:
  enum Fault : uint8_t {
    kKillRank,
    kPauseRank,
    kFreezeRank,
    kPauseDaemon,
    kFreezeDaemon,
    kKillDaemon
  };

  std::unique_ptr<Job> start_bystander(qr_executor executor) const {
    qr_comm_options how = options();
    how.executor = executor;
    auto job = std::make_unique<Job>(2, how, [executor](Rank& me) {
      const qreduce::Communicator comm = me.join("bystander-" + std::to_string(executor));
      me.get_ready();
      for (uint8_t stops = 0; stops == 0; std::this_thread::sleep_for(5ms)) {
        ASSERT_EQ(me.reduce(comm), "QR_OK");
        stops = me.may_go() ? 1 : 0;
        comm.all_reduce(&stops, &stops, 1, QR_U8, QR_MAX);
      }
    });
    job->await_ready();
    return job;
  }

  void strike(Fault fault, uint64_t number) {
    const auto world = static_cast<int>(2 + below(4));
    qr_comm_options how = options(kDeadlineMs);
    how.executor = below(2) == 0 ? QR_EXECUTOR_INLINE : QR_EXECUTOR_DAEMON;
    how.algorithm = static_cast<qr_algorithm>(below(3));
    Job job(world, how, [&, seed = random_()](Rank& me) {
      EXPECT_THAT(outcome([&] { work(me, number, seed); }),
                  AnyOf("QR_OK", StartsWith("QR_PEER_LOST"), StartsWith("QR_TIMEOUT"),
                        StartsWith("QR_ABORTED"), StartsWith("QR_DAEMON_LOST"),
                        StartsWith("QR_NO_DAEMON")));
    });
    // Some faults come during the join.
    if (below(16) != 0) job.await_ready();
    std::this_thread::sleep_for(std::chrono::microseconds(below(3000)));
    const auto victim = static_cast<int>(below(world));
    if (fault == kKillRank) return job.kill(victim);
    const pid_t pid = fault >= kPauseDaemon ? daemon_pid() : job.pid(victim);
    if (fault == kKillDaemon) return void(kill(pid, SIGKILL));
    kill(pid, SIGSTOP);
    std::this_thread::sleep_for(std::chrono::milliseconds(
        fault == kFreezeRank || fault == kFreezeDaemon ? kDeadlineMs + 70 : below(10)));
    kill(pid, SIGCONT);
  }

  uint64_t below(uint64_t end) { return random_() % end; }

 private:
  static void work(Rank& me, uint64_t number, uint64_t seed) {
    std::optional<qreduce::Communicator> comm;
    {
      const std::shared_ptr<void> either_way(nullptr, [&](void*) { me.get_ready(); });
      comm = me.join("soak-" + std::to_string(number));
    }
    std::minstd_rand shapes(seed);
    for (uint8_t stops = 0; stops == 0;) {
      const qreduce::Buffer buffer =
          shapes() % 8 == 0 ? comm->allocate(shapes() % kMiB) : qreduce::Buffer();
      me.reduce(*comm, shapes() % (shapes() % 8 == 0 ? 40'000 : 2000));
      stops = me.may_go() ? 1 : 0;
      comm->all_reduce(&stops, &stops, 1, QR_U8, QR_MAX);
    }
  }

  std::mt19937_64 random_{setting("QREDUCE_SOAK_SEED", 2026)};
};
INSTANTIATE_TEST_SUITE_P(, Soak, testing::Values(Way{}), testing::PrintToStringParamName());

TEST_P(Soak, NoFaultHangsMisleadsSpreadsOrLeaks) {
  if (on_gpu()) GTEST_SKIP() << "a GPU's ranks take too long to start";
  const uint64_t faults = setting("QREDUCE_SOAK_FAULTS", 200);
  const auto through_all = start_bystander(QR_EXECUTOR_INLINE);
  auto with_the_daemon = start_bystander(QR_EXECUTOR_DAEMON);
  for (uint64_t number = 0; number < 20; ++number) strike(kKillRank, faults + number);
  Holdings before = settled_holdings(daemon_pid());
  const auto is_as_before = [&] { return Holdings(daemon_pid()).is_within(before); };

  std::array<uint64_t, 6> struck{};
  for (uint64_t number = 0; number < faults && !HasFailure(); ++number) {
    // The first daemon lives through half of the run, so that a slow leak shows.
    const uint64_t lot = below(number < faults / 2 ? 98 : 100);
    const auto fault = static_cast<Fault>(std::ranges::count_if(
        std::array{60U, 80U, 83U, 97U, 98U}, [&](uint64_t end) { return lot >= end; }));
    ++struck[fault];
    if (fault == kKillDaemon) {
      EXPECT_TRUE(eventually(is_as_before)) << "before fault " << number;
      with_the_daemon.reset();
    }
    strike(fault, number);
    if (fault != kKillDaemon) continue;
    start_daemon({});
    with_the_daemon = start_bystander(QR_EXECUTOR_DAEMON);
    before = settled_holdings(daemon_pid());
  }
  EXPECT_TRUE(eventually(is_as_before));
  std::cout << "ranks killed, paused, frozen; daemon paused, frozen, killed: "
            << testing::PrintToString(struck) << '\n';
}

}  // namespace
}  // namespace qr::test
