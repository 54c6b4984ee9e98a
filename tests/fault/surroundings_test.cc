// What a rank's process or its machine may look like.
#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/time.h>

#include <csignal>

#include "tests/fault/job.h"
#include "tests/support/setting.h"

namespace qr::test {
namespace {

QR_FAULT_SUITE(Surroundings);

// For a rank to tell the test something.
template <class T>
std::shared_ptr<T> shared_with_ranks() {
  void* const memory =
      mmap(nullptr, sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  return {static_cast<T*>(memory), [](T* held) { munmap(held, sizeof(T)); }};
}

// The pid namespace is that of the next child.
bool enter_container() {
  constexpr int kSpaces = CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWNS | CLONE_NEWNET;
  return (unshare(kSpaces) == 0 || unshare(kSpaces | CLONE_NEWUSER) == 0) &&
         mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0 &&
         mount("private", "/dev/shm", "tmpfs", 0, nullptr) == 0;
}

TEST_P(Surroundings, RanksMayLiveInSeparateContainers) {
  if (in_child([] { _exit(enter_container() ? 0 : 1); }) != 0 || !may_kill()) {
    GTEST_SKIP() << "this needs namespaces, and no MPS";
  }
  Job(2, options(), [](Rank& me) {
    ASSERT_TRUE(enter_container());
    EXPECT_EQ(in_child([&] {
                // GPU drivers look themselves up there, by their new pid.
                EXPECT_EQ(mount("proc", "/proc", "proc", 0, nullptr), 0);
                const qreduce::Communicator comm = me.join();
                EXPECT_EQ(getpid(), 1);
                EXPECT_EQ(comm.info().executor, GetParam().executor);
                EXPECT_EQ(me.reduce(comm, 300'000), "QR_OK");
              }),
              0);
  });
}

TEST_P(Surroundings, AForkedChildCannotCallAndDoesNotDisturbItsParent) {
  Job(2, options(), [](Rank& me) {
    const qreduce::Communicator comm = me.join();
    EXPECT_EQ(in_child([&] {
                EXPECT_THAT(outcome([&] { comm.all_reduce(nullptr, nullptr, 0, QR_F32); }),
                            FailsWith(QR_INVALID_ARGUMENT, "parent process"));
              }),
              0);
    EXPECT_EQ(me.reduce(comm), "QR_OK");
  });
}

TEST_P(Surroundings, AForkedWorkerHoldsNoneOfTheLibrarysDescriptors) {
  Job(2, options(), [](Rank& me) {
    const auto held = [] {
      return std::ranges::count_if(
          std::filesystem::directory_iterator("/proc/self/fd"), [](const auto& entry) {
            int type = 0;
            socklen_t size = sizeof type;
            getsockopt(std::stoi(entry.path().filename()), SOL_SOCKET, SO_TYPE, &type, &size);
            std::error_code closed;
            return type == SOCK_SEQPACKET ||
                   read_symlink(entry, closed).native().find("pidfd") != std::string::npos;
          });
    };
    // A GPU's driver has such sockets too.
    me.platform().synchronize();
    const qreduce::Communicator comm = me.join();
    const auto in_parent = held();
    // The lease, and a pidfd of each rank.
    EXPECT_EQ(in_child([&] { EXPECT_EQ(held(), in_parent - 3); }), 0);
  });
}

TEST_P(Surroundings, CountersMayPassTheirPowersOfTwo) {
  for (const int bit : {31, 32}) {
    start_daemon({"--first-counter", std::to_string((uint64_t{1} << bit) - 3)});
    Job(3, options(), [](Rank& me) {
      const qreduce::Communicator comm = me.join();
      for (int call = 0; call < 16; ++call) {
        EXPECT_EQ(me.reduce(comm, call % 2 == 0 ? 1000 : 200'000), "QR_OK");
      }
    });
  }
}

TEST_P(Surroundings, BrokenPeerAccessMovesAllRanksToTheHostLink) {
  if (!on_gpu()) GTEST_SKIP() << "the CPU has no peer link";
  const auto usual = shared_with_ranks<qr_link>();
  {
    const Job job(2, options(), [&](Rank& me) { *usual = me.join().info().link; });
  }
  if (*usual != QR_LINK_PEER) GTEST_SKIP() << "these GPUs take the host link anyway";
  start_daemon({"--broken-peer-access"});
  Job(2, options(), [](Rank& me) {
    const qreduce::Communicator comm = me.join();
    EXPECT_EQ(comm.info().link, QR_LINK_HOST);
    EXPECT_EQ(me.reduce(comm, 300'000), "QR_OK");
    me.options().link = QR_LINK_PEER;
    EXPECT_THAT(outcome([&] { me.join("insisting"); }), FailsWith(QR_DEVICE_ERROR, "cannot see"));
  });
}

TEST_P(Surroundings, AGpuThatTheDaemonCannotSeeGetsTheHostLinkAndOneWarning) {
  if (!on_gpu()) GTEST_SKIP() << "the CPU cannot be hidden";
  const char* const variable =
      backend_under_test() == QR_BACKEND_CUDA ? "CUDA_VISIBLE_DEVICES" : "HIP_VISIBLE_DEVICES";
  {
    const ScopedVariable hidden(variable, "-1");
    start_daemon({});
  }
  Job(2, options(), [&](Rank& me) {
    if (by_daemon()) EXPECT_THAT(outcome([&] { me.join(); }), FailsWith(QR_UNSUPPORTED, "daemon"));
    me.options().executor = QR_EXECUTOR_AUTO;
    me.options().max_blocks = 8;
    testing::internal::CaptureStderr();
    for (const char* group : {"first", "second"}) {
      const qreduce::Communicator comm = me.join(group);
      EXPECT_EQ(comm.info().executor, QR_EXECUTOR_INLINE);
      EXPECT_EQ(comm.info().link, QR_LINK_HOST);
      EXPECT_EQ(me.reduce(comm, 300'000), "QR_OK");
      const qreduce::Buffer buffer = comm.allocate(kMiB);
      me.platform().write(buffer.data(), filled(kMiB / 4, 1));
      comm.all_reduce(buffer.data(), buffer.data(), kMiB / 4, QR_F32);
      EXPECT_TRUE(me.platform().read(buffer.data(), QR_F32, kMiB / 4) == filled(kMiB / 4, 2));
    }
    EXPECT_THAT(testing::internal::GetCapturedStderr(),
                testing::MatchesRegex(me.rank() == 0 ? "[^\n]*VISIBLE_DEVICES[^\n]*\n" : ""));
  });
}

TEST_P(Surroundings, SignalHandlersNeverRunOnTheLibrarysThreads) {
  if (on_gpu()) GTEST_SKIP() << "a GPU's driver has threads of its own";
  Job(1, options(), [](Rank& me) {
    static std::atomic<int> on_main_thread = 0;
    static std::atomic<int> elsewhere = 0;
    (void)std::signal(SIGALRM, [](int) { ++(gettid() == getpid() ? on_main_thread : elsewhere); });
    const itimerval often{{0, 200}, {0, 200}};
    ASSERT_EQ(setitimer(ITIMER_REAL, &often, nullptr), 0);
    for (int round = 0; round < 500; ++round) EXPECT_EQ(me.reduce(me.join(), 8), "QR_OK");
    EXPECT_GT(on_main_thread, 0);
    EXPECT_EQ(elsewhere, 0);
  });
}

TEST_P(Surroundings, RanksMayNameTheirGpuInDifferentWays) {
  if (!on_gpu()) GTEST_SKIP() << "the CPU has no name";
  struct Found {
    qr_comm_info first;
    bool has_second;
  };
  const auto found = shared_with_ranks<Found>();
  Job(1, options(), [&](Rank& me) {
    found->first = me.join().info();
    me.options().device = "1";
    found->has_second = outcome([&] { me.join("second"); }) == "QR_OK";
  }).finish(0);
  const char* const uuid = found->first.device;
  Job(4, options(), [&](Rank& me) {
    const bool cuda = backend_under_test() == QR_BACKEND_CUDA;
    // Unset, permuted, narrowed, and by UUID. In each, the rank's own number leads to the first
    // GPU.
    const std::array<std::string, 4> lists{"", found->has_second ? "1,0" : "0", "0",
                                           cuda ? std::string("GPU-") + uuid : "0"};
    const std::string& list = lists[me.rank()];
    const char* const variable = cuda ? "CUDA_VISIBLE_DEVICES" : "HIP_VISIBLE_DEVICES";
    if (!list.empty()) setenv(variable, list.c_str(), 1);  // NOLINT(concurrency-mt-unsafe)
    if (list.empty()) me.options().device = uuid;
    const qreduce::Communicator comm = me.join();
    EXPECT_STREQ(comm.info().device, uuid);
    EXPECT_EQ(me.reduce(comm), "QR_OK");
    me.options().device = "99";
    EXPECT_THAT(outcome([&] { me.join(); }), FailsWith(QR_INVALID_ARGUMENT, "no GPU 99"));
  });
}

TEST_P(Surroundings, AutoTakesTheThreadsDevice) {
  Job(1, options(), [](Rank& me) {
    me.options().backend = QR_BACKEND_AUTO;
    const qr_backend expected = me.platform().backend();
    unsetenv("QREDUCE_BACKEND");  // NOLINT(concurrency-mt-unsafe)
    EXPECT_EQ(me.join().info().backend, expected);
  });
}

}  // namespace
}  // namespace qr::test
