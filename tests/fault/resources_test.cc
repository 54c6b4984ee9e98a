#include <fcntl.h>
#include <sys/resource.h>

#include <csignal>

#include "proto/base/fd.h"
#include "tests/fault/holdings.h"
#include "tests/support/setting.h"

namespace qr::test {
namespace {

QR_FAULT_SUITE(Resources);

// Leaves this process `spare` descriptors, for as long as the result lives.
std::vector<Fd> take_descriptors(size_t spare) {
  const rlimit low{512, 512};
  EXPECT_EQ(setrlimit(RLIMIT_NOFILE, &low), 0);
  std::vector<Fd> taken;
  while (Fd next{open("/dev/null", O_RDONLY | O_CLOEXEC)}) taken.push_back(std::move(next));
  taken.resize(taken.size() - spare);
  return taken;
}

TEST_P(Resources, IdleGroupsUseUnderOnePercentOfACore) {
  const Job job(2, options(), [](Rank& me) {
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    me.options().max_blocks = 1;
    std::vector<qreduce::Communicator> comms;
    for (uint64_t i = setting("QREDUCE_IDLE_GROUPS", on_gpu() ? 20 : 600); i > 0; --i) {
      comms.push_back(me.join(std::to_string(i)));
      EXPECT_EQ(me.reduce(comms.back(), 8), "QR_OK");
    }
    me.get_ready();
    // Waiting for the go polls, and leaving takes time too.
    std::this_thread::sleep_for(4s);
    me.await_go();
  });
  job.await_ready();
  std::this_thread::sleep_for(200ms);
  const std::array pids{daemon_pid(), job.pid(0), job.pid(1)};
  std::array<std::chrono::nanoseconds, 3> before{};
  std::ranges::transform(pids, before.begin(), cpu_time);
  std::this_thread::sleep_for(3s);
  for (size_t i = 0; i < pids.size(); ++i) EXPECT_LE(cpu_time(pids[i]) - before[i], 30ms) << i;
}

TEST_P(Resources, EachOfManyInlineGroupsAddsAtMost16MiBToARanksGpu) {
  if (!on_gpu() || by_daemon()) GTEST_SKIP() << "the daemon executor also has a bounce buffer";
  Job(2, options(), [](Rank& me) {
    constexpr size_t kGroups = 8;
    std::vector<qreduce::Communicator> comms;
    comms.reserve(kGroups + 1);
    // The first also loads the kernels.
    comms.push_back(me.join());
    EXPECT_EQ(me.reduce(comms.back()), "QR_OK");
    me.meet_peers();
    const size_t before = me.platform().used_bytes();
    me.meet_peers();
    for (size_t i = 0; i < kGroups; ++i) comms.push_back(me.join(std::to_string(i)));
    EXPECT_EQ(me.reduce(comms.back()), "QR_OK");
    // Both ranks may be on this GPU.
    EXPECT_LE(me.platform().used_bytes() - before, 2 * kGroups * 16 * kMiB);
    EXPECT_LE(comms.back().info().staging_bytes, 16 * kMiB);
    me.meet_peers();
  });
}

// All ranks are of one process, so that they share the GPU side by side even without MPS.
TEST_P(Resources, GroupsThatOverfillASharedGpuMayStartInAnyOrder) {
  if (!on_gpu() || by_daemon()) GTEST_SKIP() << "no kernel waits";
  const ScopedVariable queue_for_each_stream("CUDA_DEVICE_MAX_CONNECTIONS", "32");
  Job(1, options(), [](Rank& me) {
    constexpr size_t kGroups = 3;
    constexpr size_t kCount = kMiB;
    struct Lane {
      std::unique_ptr<qreduce::Communicator> comm;
      std::shared_ptr<void> stream;
      Memory values;
    };
    // First rank 0 of each group, which together fill the GPU, and then rank 1 in reverse order.
    std::array<Lane, 2 * kGroups> lanes;
    me.options().device = "0";
    Platform& platform = me.platform();
    for (size_t group = 0; group < kGroups; ++group) {
      const auto join = [&](int rank) {
        lanes[rank == 0 ? group : lanes.size() - 1 - group].comm =
            std::make_unique<qreduce::Communicator>(std::to_string(group), rank, 2, me.options());
      };
      const std::jthread other(join, 1);
      join(0);
    }
    for (size_t i = 0; i < lanes.size(); ++i) {
      lanes[i].stream = platform.make_stream();
      lanes[i].values = platform.upload(filled(kCount, static_cast<double>(i)));
    }
    for (const Lane& lane : lanes) {
      (void)qr_all_reduce(lane.comm->get(), lane.values.get(), lane.values.get(), kCount, QR_F32,
                          QR_SUM, QR_CODEC_EXACT, lane.stream.get());
    }
    for (const Lane& lane : lanes) {
      EXPECT_TRUE(platform.read(lane.values.get(), QR_F32, kCount) ==
                  filled(kCount, 2 * kGroups - 1));
      EXPECT_EQ(outcome(lane.comm->status()), "QR_OK");
    }
  });
}

TEST_P(Resources, NoFreeIsLostWhileTheDaemonIsSlow) {
  const pid_t daemon = daemon_pid();
  Job(1, options(), [&](Rank& me) {
    const qreduce::Communicator comm = me.join();
    const qreduce::Buffer first = comm.allocate(1);
    const Holdings before = settled_holdings(daemon);
    std::vector<qreduce::Buffer> buffers(600);
    for (qreduce::Buffer& buffer : buffers) buffer = comm.allocate(1);
    kill(daemon, SIGSTOP);
    buffers.clear();
    kill(daemon, SIGCONT);
    EXPECT_TRUE(eventually([&] { return Holdings(daemon).is_within(before); }));
    EXPECT_EQ(outcome([&] { comm.allocate(1); }), "QR_OK");
  });
}

TEST_P(Resources, AllRanksLearnThatOneHasNoDescriptorForABufferAndTheGroupGoesOn) {
  if (backend_under_test() == QR_BACKEND_HIP) GTEST_SKIP() << "its buffers need no descriptor";
  Job(2, options(), [](Rank& me) {
    const qreduce::Communicator comm = me.join();
    std::vector<Fd> taken = me.rank() == 1 ? take_descriptors(0) : std::vector<Fd>();
    EXPECT_THAT(outcome([&] { comm.allocate(kMiB); }),
                FailsWith(QR_OUT_OF_MEMORY, "rank 1", "ulimit -n"));
    taken.clear();
    EXPECT_EQ(outcome([&] { comm.allocate(kMiB); }), "QR_OK");
    EXPECT_EQ(me.reduce(comm), "QR_OK");
  });
}

TEST_P(Resources, AJoinNamesTheLimitWhicheverDescriptorItLacks) {
  if (on_gpu()) GTEST_SKIP() << "a GPU's driver words its own errors";
  Job(1, options(), [](Rank& me) {
    size_t spare = 0;
    for (std::string last; last != "QR_OK" && spare < 20; ++spare) {
      const std::vector<Fd> taken = take_descriptors(spare);
      last = outcome([&] { me.join(std::to_string(spare)); });
      if (last != "QR_OK") EXPECT_THAT(last, FailsWith(QR_OUT_OF_MEMORY, "ulimit -n")) << spare;
    }
    EXPECT_THAT(spare, testing::AllOf(testing::Gt(3), testing::Lt(20)));
  });
}

TEST_P(Resources, JoiningAndLeavingLeaksNothing) {
  const pid_t daemon = daemon_pid();
  Job(2, options(), [&](Rank& me) {
    const auto cycle = [&](uint64_t times) {
      for (uint64_t i = 0; i < times && !HasFailure(); ++i) {
        const qreduce::Communicator comm = me.join("cycle-" + std::to_string(i % 2));
        const qreduce::Buffer buffer = comm.allocate(on_gpu() ? 16 * kMiB : kMiB);
        EXPECT_EQ(me.reduce(comm, 8), "QR_OK");
      }
    };
    cycle(4);
    const Holdings of_daemon = settled_holdings(daemon);
    const Holdings own(getpid());
    const size_t device_bytes = me.platform().used_bytes();
    std::this_thread::sleep_for(200ms);
    // A GPU's cycle takes far longer.
    cycle(setting("QREDUCE_JOIN_CYCLES", on_gpu() ? 60 : 1000));
    EXPECT_TRUE(eventually([&] { return Holdings(daemon).is_within(of_daemon); }));
    EXPECT_TRUE(Holdings(getpid()).is_within(own));
    EXPECT_TRUE(eventually([&] { return me.platform().used_bytes() <= device_bytes + 64 * kMiB; }));
  });
}

TEST_P(Resources, KilledRanksLeakNothing) {
  if (!may_kill()) GTEST_SKIP() << "not under MPS";
  const auto rounds = [&](uint64_t times) {
    for (uint64_t i = 0; i < times && !HasFailure(); ++i) {
      Job job(2, options(), [](Rank& me) {
        const qreduce::Communicator comm = me.join();
        const qreduce::Buffer buffer = comm.allocate(kMiB);
        me.get_ready();
        EXPECT_THAT(me.reduce_until_failure(comm), FailsWith(QR_PEER_LOST, "died"));
      });
      job.await_ready();
      job.kill(static_cast<int>(i % 2));
    }
  };
  rounds(1);
  const Job onlooker(1, options(), [](Rank& me) {
    const size_t device_bytes = me.platform().used_bytes();
    me.get_ready();
    me.await_go();
    EXPECT_TRUE(eventually([&] { return me.platform().used_bytes() <= device_bytes + 16 * kMiB; }));
  });
  onlooker.await_ready();
  const Holdings before = settled_holdings(daemon_pid());
  rounds(setting("QREDUCE_KILL_ROUNDS", on_gpu() ? 3 : 100));
  EXPECT_TRUE(eventually([&] { return Holdings(daemon_pid()).is_within(before); }));
}

}  // namespace
}  // namespace qr::test
