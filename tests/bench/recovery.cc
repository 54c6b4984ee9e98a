// qreduce-recovery-bench: the time from a kill to the survivors' first good all-reduce, beside the
// time that they take to make an NCCL communicator. A spare process then fills the gap.
#include <fmt/format.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "tests/bench/samples.h"
#include "tests/fault/job.h"
#include "tests/support/setting.h"

#ifdef WITH_NCCL
#include <nccl.h>
#endif

namespace qr::test {
namespace {

constexpr int kWorld = 8;

class Recovery : public FaultTest {
 protected:
  // Returns when the job is over.
  void serve(Rank& me, qreduce::Communicator comm) const {
    for (;;) {
      EXPECT_EQ(me.reduce(comm), "QR_OK");
      me.get_ready();
      while (me.reduce(comm) == "QR_OK") {
      }
      if (me.may_go()) return;
      notices.add(me.since_event());
      qr_shrink_report report{};
      qreduce::Communicator survivors = comm.shrink({}, &report);
      shrinks.add(me.since_event());
      EXPECT_EQ(me.reduce(survivors), "QR_OK");
      recoveries.add(me.since_event());
      if (on_gpu()) time_nccl(me, survivors);
      me.get_ready();
      comm = survivors.grow(report.gone);
    }
  }

#ifdef WITH_NCCL
  void time_nccl(Rank& me, const qreduce::Communicator& survivors) const {
    const qr_comm_info place = survivors.info();
    const Memory ones = me.platform().upload(filled(1000, 1));
    const auto meet = [&] {
      survivors.barrier();
      survivors.synchronize();
    };
    meet();
    const auto start = Clock::now();
    if (place.rank == 0) ASSERT_EQ(ncclGetUniqueId(id), ncclSuccess);
    meet();
    ncclComm_t comm = nullptr;
    ASSERT_EQ(ncclCommInitRank(&comm, place.world, *id, place.rank), ncclSuccess);
    nccl_joins.add(Clock::now() - start);
    ASSERT_EQ(ncclAllReduce(ones.get(), ones.get(), 1000, ncclFloat, ncclSum, comm, nullptr),
              ncclSuccess);
    EXPECT_TRUE(me.platform().read(ones.get(), QR_F32, 1000) == filled(1000, place.world));
    nccl_sums.add(Clock::now() - start);
    ncclCommDestroy(comm);
  }

  ncclUniqueId* const id = make_shared_with_children<ncclUniqueId>();
#else
  static void time_nccl(Rank&, const qreduce::Communicator&) {}
#endif

  const Samples notices;
  const Samples shrinks;
  const Samples recoveries;
  const Samples nccl_joins;
  const Samples nccl_sums;
};
INSTANTIATE_TEST_SUITE_P(, Recovery, testing::Values(Way{}), testing::PrintToStringParamName());

TEST_P(Recovery, FromAKill) {
  if (!may_kill()) GTEST_SKIP() << "not under MPS";
  const auto rounds = static_cast<int>(setting("QREDUCE_KILL_ROUNDS", on_gpu() ? 8 : 500));
  // Process p is rank p % kWorld, and replaces process p - kWorld.
  Job job(kWorld + rounds, options(), [&](Rank& me) {
    me.platform();
    if (me.rank() >= kWorld) (void)raise(SIGSTOP);
    serve(me, {"recovery", me.rank() % kWorld, kWorld, me.options()});
  });
  for (int spare = kWorld; spare < kWorld + rounds; ++spare) {
    siginfo_t stopped{};
    waitid(P_PID, job.pid(spare), &stopped, WSTOPPED);
  }
  int ready = kWorld;
  for (int round = 0; round < rounds; ++round) {
    job.await_ready(ready);
    std::this_thread::sleep_for(5ms);
    job.kill(round);
    job.await_ready(ready += kWorld - 1);
    kill(job.pid(kWorld + round), SIGCONT);
    ready += kWorld;
  }
  job.await_ready(ready);
  job.go();
  job.kill(rounds);

  const auto print = [](const char* what, const Samples& times) {
    if (times.count() == 0) return;
    fmt::print("{}: {:.1f} ms; {:.1f} ms at the 99th percentile of {}\n", what,
               times.percentile(0.5), times.percentile(0.99), times.count());
  };
  print("from a kill to a survivor's failed call", notices);
  print("to its new communicator", shrinks);
  print("to its first good all-reduce", recoveries);
  print("a new NCCL communicator", nccl_joins);
  print("that and its first all-reduce", nccl_sums);
}

}  // namespace
}  // namespace qr::test
