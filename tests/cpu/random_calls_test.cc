#include "tests/cpu/random_calls.h"

#include "tests/cpu/fixture.h"
#include "tests/support/cores.h"

namespace qr::test {
namespace {

QR_CPU_SUITE(RandomCalls);

uint64_t seed() { return setting("QREDUCE_TEST_SEED", 1); }

TEST_P(RandomCalls, MatchTheReferenceWithAndWithoutSingleCopy) {
  for (const int world : {1, 2, 3, 5}) {
    for (const uint32_t single_copy : {0, 1}) {
      Job(world, options(), [&](Rank& me) {
        me.options().single_copy = single_copy;
        make_random_calls(me.join(), seed() + single_copy, 400, 600 * kKiB);
      });
    }
  }
}

TEST_P(RandomCalls, MatchTheReferenceWhereLeadersAnswerForTheirTeams) {
  for (const int world : {9, 17, kMaxRanks}) {
    Job(world, options(), [&](Rank& me) {
      me.options().single_copy = 1;
      make_random_calls(me.join(), seed(), 3000 / world, 2000 * kKiB / world);
    });
  }
}

TEST_P(RandomCalls, MatchTheReferenceOnTwoThreadsARank) {
  if (allowed_cores().size() < 2) GTEST_SKIP() << "this needs two cores";
  Job(2, options(), [](Rank& me) {
    me.options().single_copy = 1;
    me.options().threads = 2 + me.rank();
    const qreduce::Communicator comm = me.join();
    EXPECT_EQ(comm.info().blocks, 2U);
    make_random_calls(comm, seed(), 200, 6 * kMiB);
  });
}

TEST_P(RandomCalls, RunOnOneThreadWithAWarningIfARankIsBoundToOneCore) {
  Job(2, options(), [](Rank& me) {
    if (me.rank() == 1) bind_to(allowed_cores()[0]);
    const ScopedVariable threads("QREDUCE_THREADS", "2");
    testing::internal::CaptureStderr();
    const qreduce::Communicator comm = me.join();
    EXPECT_EQ(
        testing::internal::GetCapturedStderr().find("1 of the 2 threads") != std::string::npos,
        me.rank() == 0);
    EXPECT_EQ(comm.info().blocks, 1U);
    EXPECT_EQ(me.reduce(comm, kMiB), "QR_OK");
  });
}

TEST_P(RandomCalls, MatchTheReferenceOnTwoSockets) {
  const std::vector<int> cores = allowed_cores();
  if (cores.size() < 2) GTEST_SKIP() << "this needs two cores";
  const ScopedVariable machine = socket_for_each_core();
  start_daemon({});
  Job(4, options(), [&](Rank& me) {
    bind_to(cores[me.rank() / 2]);
    const qreduce::Communicator comm = me.join();
    EXPECT_EQ(me.reduce(comm, 300'001), "QR_OK");
    make_random_calls(comm, seed(), 100, 2 * kMiB);
  });
}

}  // namespace
}  // namespace qr::test
