// Calls whose data travels in the handshake: their leaders, their repeats, and combiners.
#include "tests/cpu/fixture.h"

namespace qr::test {
namespace {

QR_CPU_SUITE(ShortCalls);

constexpr int kTwoTeams = 10;

std::string sum_ones(const qreduce::Communicator& comm, size_t count) {
  std::vector values(count, 1);
  const std::string result =
      outcome([&] { comm.all_reduce(values.data(), values.data(), count, QR_I32); });
  EXPECT_EQ(values, std::vector(count, result == "QR_OK" ? comm.info().world : 1));
  return result;
}

TEST_P(ShortCalls, AnyRankMayDeclineWhereLeadersAnswer) {
  Job(kTwoTeams, options(), [](Rank& me) {
    const qreduce::Communicator comm = me.join();
    for (int decliner = 0; decliner < kTwoTeams; ++decliner) {
      if (me.rank() == decliner) {
        (void)qr_decline(comm.get());
      } else {
        EXPECT_THAT(sum_ones(comm, 5), FailsWith(QR_DECLINED));
      }
      EXPECT_EQ(sum_ones(comm, decliner % 2 == 0 ? 5 : 50'000), "QR_OK");
    }
  });
}

TEST_P(ShortCalls, ALeaderOrAFollowerThatDiffersFailsAllRanks) {
  for (const int odd : {0, 3, 8, 9}) {
    Job(kTwoTeams, options(), [&](Rank& me) {
      const qreduce::Communicator comm = me.join();
      EXPECT_EQ(sum_ones(comm, 5), "QR_OK");
      me.meet_peers();
      EXPECT_THAT(sum_ones(comm, me.rank() == odd ? 6 : 5), FailsWith(QR_MISMATCH));
    });
  }
}

TEST_P(ShortCalls, ARepeatedCallIsStillChecked) {
  Job(2, options(), [](Rank& me) {
    const qreduce::Communicator comm = me.join();
    std::vector values(6, 1);
    const auto sum = [&](const int* in, int* out) {
      return outcome([&] { comm.all_reduce(in, out, 5, QR_I32); });
    };
    EXPECT_EQ(sum_ones(comm, 5), "QR_OK");
    EXPECT_THAT(sum(values.data(), nullptr), FailsWith(QR_INVALID_ARGUMENT, "output"));
    EXPECT_EQ(sum_ones(comm, 5), "QR_OK");
    EXPECT_THAT(sum(values.data(), &values[1]), FailsWith(QR_INVALID_ARGUMENT, "overlap"));
    EXPECT_EQ(sum_ones(comm, 5), "QR_OK");
    // After a call that only one rank refuses, the ranks are out of step.
    if (me.rank() == 0) EXPECT_THAT(sum(nullptr, nullptr), FailsWith(QR_INVALID_ARGUMENT));
    me.meet_peers();
    EXPECT_THAT(sum_ones(comm, 5), FailsWith(QR_MISMATCH));
  });
}

TEST_P(ShortCalls, ACombinerIsCheckedAndMustBeTheSameOnAllRanks) {
  Job(2, options(), [](Rank& me) {
    const qreduce::Communicator comm = me.join();
    std::array<uint8_t, 8> values{};
    const auto keep_first = [](const void*, void*, size_t, void*) {};
    const auto combine = [&](uint16_t item_bytes, int id, size_t count) {
      const qr_combiner combiner{sizeof combiner, item_bytes, static_cast<uint16_t>(id), keep_first,
                                 nullptr};
      values.fill(me.rank() + 1);
      return attempt(comm, {.dtype = QR_U8,
                            .in = values.data(),
                            .out = values.data(),
                            .count = count,
                            .combiner = &combiner});
    };
    EXPECT_THAT(combine(3, 1, 6), FailsWith(QR_INVALID_ARGUMENT, "item_bytes"));
    EXPECT_THAT(combine(4, 0, 8), FailsWith(QR_INVALID_ARGUMENT, "id"));
    EXPECT_THAT(combine(4, 1, 6), FailsWith(QR_INVALID_ARGUMENT, "item"));
    EXPECT_EQ(combine(4, 1, 8), "QR_OK");
    EXPECT_THAT(values, testing::Each(1));
    me.meet_peers();
    EXPECT_THAT(combine(4, 1 + me.rank(), 8), FailsWith(QR_MISMATCH));
  });
}

TEST_P(ShortCalls, AReduceScatterWhoseCountsDifferIsAMismatch) {
  Job(3, options(), [](Rank& me) {
    std::vector values(6, 1);
    std::array<uint64_t, 3> counts{1, 2, 3};
    if (me.rank() == 2) std::swap(counts[0], counts[1]);
    EXPECT_THAT(attempt(me.join(), {.collective = QR_REDUCE_SCATTER,
                                    .dtype = QR_I32,
                                    .in = values.data(),
                                    .out = values.data(),
                                    .send_counts = counts.data()}),
                FailsWith(QR_MISMATCH));
  });
}

}  // namespace
}  // namespace qr::test
