// What is particular to eager calls: who waits, and what goes wrong.
#include <thread>

#include "tests/cpu/fixture.h"

namespace qr::test {
namespace {

QR_CPU_SUITE(Eager);

qr_call eager(qr_collective collective, const void* in, void* out, size_t count, int root = 0) {
  return {.collective = collective,
          .dtype = QR_I32,
          .in = in,
          .out = out,
          .count = count,
          .root = root,
          .eager = 1};
}

qr_call broadcast(std::vector<int>& values, int root = 0) {
  return eager(QR_BROADCAST, values.data(), values.data(), values.size(), root);
}

TEST_P(Eager, ARootMayRunAheadAndLeaveBeforeItsPeersCall) {
  Job job(3, options(), [](Rank& me) {
    const qreduce::Communicator comm = me.join();
    if (me.rank() != 0) me.await_go();
    for (int call = 0; call < 10; ++call) {
      std::vector values(1000, me.rank() == 0 ? call : -1);
      EXPECT_EQ(attempt(comm, broadcast(values)), "QR_OK");
      EXPECT_EQ(values, std::vector(1000, call));
    }
  });
  job.finish(0);
  std::this_thread::sleep_for(100ms);
}

TEST_P(Eager, AShareOfTheWrongSizeFailsOnlyItsReceiverAndWritesNothing) {
  Job(3, options(), [](Rank& me) {
    me.options().single_copy = 1;
    const qreduce::Communicator comm = me.join();
    for (const size_t count : {2, 3000, 200'000}) {
      const std::vector own(me.rank() == 2 ? count + 1 : count, me.rank() + 1);
      std::vector all(3 * count + 1, 0);
      const std::string result =
          attempt(comm, eager(QR_GATHER, own.data(), all.data(), own.size()));
      if (me.rank() == 0) {
        EXPECT_THAT(result, FailsWith(QR_MISMATCH, "rank 2 sent " + std::to_string(4 * count + 4)));
        EXPECT_EQ(std::ranges::count(all, 3), 0);
      } else {
        EXPECT_EQ(result, "QR_OK");
      }
      EXPECT_EQ(me.reduce(comm), "QR_OK");
    }
  });
}

TEST_P(Eager, AnotherCallFailsTheGroup) {
  for (const qr_collective other : {QR_ALL_REDUCE, QR_ALL_GATHER}) {
    Job(2, options(5000), [&](Rank& me) {
      const qreduce::Communicator comm = me.join();
      std::vector values(10, 1);
      std::vector out(20, 0);
      qr_call call = eager(me.rank() == 0 ? QR_BROADCAST : other, values.data(), out.data(), 10);
      call.eager = call.collective != QR_ALL_REDUCE;
      const std::string result = attempt(comm, call);
      if (me.rank() == 1) EXPECT_THAT(result, FailsWith(QR_MISMATCH, "broadcast"));
      EXPECT_TRUE(eventually([&] { return comm.status() == QR_MISMATCH; }));
    });
  }
}

TEST_P(Eager, AShorterShareIsDeliveredIfTheReceiverAllowsIt) {
  Job(2, options(), [](Rank& me) {
    me.options().single_copy = 1;
    const qreduce::Communicator comm = me.join();
    for (const size_t count : {2, 5000, 200'000}) {
      std::vector values(count * (1 + me.rank()), me.rank());
      qr_call call = broadcast(values);
      call.allows_short = 1;
      EXPECT_EQ(attempt(comm, call), "QR_OK");
      EXPECT_EQ(std::ranges::count(values, 0), count);
    }
  });
}

TEST_P(Eager, AHandshakeNeverMeetsOneOfAnotherCall) {
  Job(2, options(), [](Rank& me) {
    const qreduce::Communicator comm = me.join();
    int value = 1;
    if (me.rank() == 1) comm.submit(eager(QR_GATHER, &value, nullptr, 1));
    EXPECT_THAT(me.reduce(comm), FailsWith(QR_MISMATCH));
  });
}

TEST_P(Eager, AReduceOfAnotherCountFailsItsRootOrIfLongTheGroup) {
  Job(3, options(), [](Rank& me) {
    const qreduce::Communicator comm = me.join();
    const auto reduce = [&](size_t count) {
      std::vector values(count + (me.rank() == 1 ? 1 : 0), 1);
      const std::string result =
          attempt(comm, eager(QR_REDUCE, values.data(), values.data(), values.size()));
      if (me.rank() == 0) EXPECT_THAT(result, FailsWith(QR_MISMATCH, "rank 1"));
    };
    reduce(255);
    EXPECT_EQ(me.reduce(comm), "QR_OK");
    me.meet_peers();
    reduce(256);
    EXPECT_TRUE(eventually([&] { return comm.status() == QR_MISMATCH; }));
  });
}

TEST_P(Eager, RanksThatNameEachOtherAsTheRootDoNotWaitForEver) {
  Job(2, options(5000), [](Rank& me) {
    const qreduce::Communicator comm = me.join();
    std::vector values(10, 1);
    EXPECT_THAT(attempt(comm, broadcast(values, 1 - me.rank())), FailsWith(QR_MISMATCH, "root"));
    me.meet_peers();
  });
}

TEST_P(Eager, ARootThatNeverCallsIsNamedAtTheDeadline) {
  Job(2, options(), [](Rank& me) {
    const qreduce::Communicator comm = me.join();
    comm.set_timeout(200);
    std::vector values(10, 1);
    if (me.rank() == 1)
      EXPECT_THAT(attempt(comm, broadcast(values)), FailsWith(QR_TIMEOUT, "rank 0"));
    me.meet_peers();
  });
}

TEST_P(Eager, SurvivorsNameAKilledSenderOrReceiver) {
  for (const size_t count : {10, 300'000}) {
    for (const qr_collective collective : {QR_GATHER, QR_SCATTER, QR_REDUCE}) {
      Job job(3, options(), [&](Rank& me) {
        me.options().single_copy = 1;
        const qreduce::Communicator comm = me.join();
        const std::vector in(3 * count, 1);
        std::vector out(3 * count, 0);
        me.get_ready();
        std::string result;
        do {
          result = attempt(comm, eager(collective, in.data(), out.data(), count));
        } while (result == "QR_OK");
        EXPECT_THAT(result, FailsWith(QR_PEER_LOST, "rank 1"));
        EXPECT_LT(me.since_event(), kNoticeWithin);
      });
      job.await_ready();
      std::this_thread::sleep_for(20ms);
      job.kill(1);
    }
  }
}

TEST_P(Eager, BadArgumentsAreNamed) {
  Job(1, options(), [](Rank& me) {
    std::vector values(10, 1);
    const auto changed = [&](qr_collective collective, auto change) {
      qr_call call = eager(collective, values.data(), values.data(), 5);
      change(call);
      return attempt(me.join(), call);
    };
    const uint64_t counts[] = {5};
    EXPECT_THAT(changed(QR_ALL_REDUCE, [](qr_call&) {}),
                FailsWith(QR_INVALID_ARGUMENT, "cannot be eager"));
    EXPECT_THAT(changed(QR_GATHER, [](qr_call& call) { call.root = 1; }),
                FailsWith(QR_INVALID_ARGUMENT, "root"));
    EXPECT_THAT(changed(QR_GATHER, [](qr_call& call) { call.codec = QR_CODEC_Q8; }),
                FailsWith(QR_INVALID_ARGUMENT, "codec"));
    EXPECT_THAT(changed(QR_GATHER, [&](qr_call& call) { call.send_counts = counts; }),
                FailsWith(QR_INVALID_ARGUMENT, "send_counts"));
    EXPECT_THAT(changed(QR_GATHER, [](qr_call& call) { call.out = nullptr; }),
                FailsWith(QR_INVALID_ARGUMENT, "output"));
    EXPECT_THAT(changed(QR_GATHER, [&](qr_call& call) { call.out = &values[1]; }),
                FailsWith(QR_INVALID_ARGUMENT, "overlap"));
    EXPECT_THAT(changed(QR_GATHER, [](qr_call& call) { call.count = UINT64_MAX / 2; }),
                FailsWith(QR_INVALID_ARGUMENT));
    me.options().executor = QR_EXECUTOR_DAEMON;
    EXPECT_THAT(changed(QR_GATHER, [](qr_call&) {}), FailsWith(QR_UNSUPPORTED, "inline executor"));
  });
}

}  // namespace
}  // namespace qr::test
