// Sends and receives, and the gathers and scatters that are made of them.
#include <mpi.h>

#include <thread>

#include "tests/support/outcome.h"
#include "tests/system/stage.h"

namespace qr::test {
namespace {

using namespace std::chrono_literals;

class Messages : public SystemTest {
 protected:
  void SetUp() override {
    if (mpi_world() == 1) GTEST_SKIP() << "there is no peer";
  }

  static int next() { return (mpi_rank() + 1) % mpi_world(); }
  static int previous() { return (mpi_rank() + mpi_world() - 1) % mpi_world(); }
  static Array letter(qr_dtype dtype, size_t count, int from, uint64_t seed = 0) {
    return make_input(dtype, count, 64 * seed + from, Kind::kAnyBits);
  }
  static qr_message send(const Placed& values, int peer) {
    return {0, 0, peer, values.dtype, values.data, values.count};
  }
  static qr_message receive(const Placed& values, int peer) {
    return {0, 1, peer, values.dtype, values.data, values.count};
  }
  // More than a flow's FIFOs hold, in a group with one multiprocessor a rank.
  static size_t long_bytes() {
    return platform().is_gpu() && GetParam().executor == QR_EXECUTOR_DAEMON ? 17 << 20 : 700'001;
  }
  // The outcome, whether the call gives it at once or on the stream.
  static std::string ended(const Stage& stage, qr_status status) {
    return outcome(status != QR_OK ? status
                                   : qr_comm_synchronize(stage.comm().get(), stage.stream()));
  }
};
INSTANTIATE_TEST_SUITE_P(, Messages, testing::ValuesIn(all_ways()),
                         testing::PrintToStringParamName());

TEST_P(Messages, RandomBatchesArriveInOrder) {
  constexpr std::array kTypes{QR_U8, QR_BF16, QR_F32, QR_I64};
  for (const uint32_t max_blocks : {1, 0}) {
    Stage stage(join({.max_blocks = max_blocks}), 24 << 20);
    Dice dice(max_blocks);
    for (int round = 0; round < repeats(24); ++round) {
      std::vector<qr_message> batch;
      std::vector<std::pair<Placed, Array>> expected;
      const size_t number = dice.one_in(4) ? 40 * mpi_world() : 1 + dice.below(12);
      for (size_t i = 0; i < number; ++i) {
        const auto from = static_cast<int>(dice.below(mpi_world()));
        const auto to = static_cast<int>(dice.below(mpi_world()));
        const qr_dtype dtype = dice.of(kTypes);
        const size_t count = dice.count(number > 12 ? 10 : 17);
        const size_t skew = dice.skew();
        if (from != mpi_rank() && to != mpi_rank()) continue;
        const Array values = letter(dtype, count, from, 1000 * round + i);
        if (from == mpi_rank()) batch.push_back(send(stage.put(values, skew), to));
        if (to != mpi_rank()) continue;
        expected.emplace_back(stage.put(blank(dtype, count), skew), values);
        batch.push_back(receive(expected.back().first, from));
      }
      stage.comm().send_recv(batch, stage.stream());
      stage.run({.collective = QR_BARRIER});
      for (const auto& [place, values] : expected)
        EXPECT_TRUE(place.read() == values) << values.count();
    }
  }
}

TEST_P(Messages, ALongRingRunsAsOneBatchAndAgainFromAGraph) {
  for (const uint32_t max_blocks : {1, 4}) {
    const size_t count = long_bytes() * (long_bytes() > 1 << 20 ? 1 : max_blocks);
    Stage stage(join({.max_blocks = max_blocks}), 2 * count);
    const Placed own = stage.put(letter(QR_U8, count, mpi_rank()));
    const Placed theirs = stage.put(blank(QR_U8, count));
    Work ring = [&] {
      stage.comm().send_recv({receive(theirs, previous()), send(own, next())}, stage.stream());
    };
    if (GetParam().executor == QR_EXECUTOR_INLINE) ring = platform().capture(stage.stream(), ring);
    for (const int round : {0, 1}) {
      platform().write(own.data, letter(QR_U8, count, mpi_rank(), round));
      ring();
      EXPECT_TRUE(theirs.read() == letter(QR_U8, count, previous(), round));
    }
    EXPECT_EQ(outcome(stage.comm().status()), "QR_OK");
  }
}

// Rank 0's batch must go on receiving while its send is stuck, and the other way round.
TEST_P(Messages, ABatchMatchesSingleCallsInEitherOrder) {
  const size_t count = long_bytes();
  Stage stage(join({.max_blocks = 1}), 4 * count);
  for (const bool sends_first : {false, true}) {
    const Placed own = stage.put(letter(QR_U8, count, mpi_rank()));
    const Placed theirs = stage.put(blank(QR_U8, count));
    if (mpi_rank() == 0) stage.comm().send_recv({send(own, 1), receive(theirs, 1)}, stage.stream());
    for (int step = 0; mpi_rank() == 1 && step < 2; ++step)
      stage.comm().send_recv({(step == 0) == sends_first ? send(own, 0) : receive(theirs, 0)},
                             stage.stream());
    if (mpi_rank() < 2) EXPECT_TRUE(theirs.read() == letter(QR_U8, count, 1 - mpi_rank()));
  }
}

TEST_P(Messages, LatePeersAndKernelsWithManyFlowsLoseNothing) {
  constexpr size_t kCount = 300'000;
  Stage stage(join({.max_blocks = 3}), 2 * kCount * mpi_world());
  for (const int late : {0, mpi_world() - 1}) {
    const Placed own = stage.put(letter(QR_U8, kCount, mpi_rank(), late));
    std::vector<Placed> theirs;
    std::vector<qr_message> batch;
    for (int peer = 0; peer < mpi_world(); ++peer) {
      theirs.push_back(stage.put(blank(QR_U8, kCount)));
      batch.insert(batch.end(), {send(own, peer), receive(theirs.back(), peer)});
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (mpi_rank() == late)
      std::this_thread::sleep_for(is_simulated() && platform().is_gpu() ? 700ms : 60ms);
    stage.comm().send_recv(batch, stage.stream());
    stage.run({.collective = QR_BARRIER});
    for (int peer = 0; peer < mpi_world(); ++peer)
      EXPECT_TRUE(theirs[peer].read() == letter(QR_U8, kCount, peer, late));
  }
}

// The receive is posted before collectives that the sender makes first, with a scatter among them.
TEST_P(Messages, APendingReceiveHoldsUpNoCollective) {
  constexpr size_t kCount = 50'000;
  Stage stage(join(), 4 * kCount * (mpi_world() + 3));
  const Placed message =
      stage.put(mpi_rank() == 0 ? letter(QR_I32, kCount, 0) : blank(QR_I32, kCount));
  const Placed shares = stage.put(make_input(QR_I32, kCount * mpi_world(), 9, Kind::kAnyBits));
  const Placed share = stage.put(blank(QR_I32, kCount));
  const auto aside = platform().make_stream();
  // Connecting may wait for the GPU, so it is done first.
  stage.comm().scatter(nullptr, nullptr, 0, QR_U8, 0, stage.stream());
  std::optional<qreduce::Request> request;
  if (mpi_rank() == 1 && platform().is_gpu())
    stage.comm().send_recv({receive(message, 0)}, aside.get());
  if (mpi_rank() == 1 && !platform().is_gpu()) request = stage.comm().start({receive(message, 0)});
  stage.comm().scatter(shares.data, share.data, kCount, QR_I32, 0, stage.stream());
  stage.comm().barrier(stage.stream());
  if (mpi_rank() == 0) stage.comm().send_recv({send(message, 1)}, stage.stream());
  while (request && !request->is_done()) std::this_thread::sleep_for(1ms);
  if (mpi_rank() == 1) EXPECT_TRUE(message.read() == letter(QR_I32, kCount, 0));
  EXPECT_TRUE(share.read() == shares.read().slice(mpi_rank() * kCount, kCount));
}

TEST_P(Messages, GathersAndScattersFromAnyRootUndoEachOther) {
  Stage stage(join(), (3 * mpi_world() + 1) << 18);
  Dice dice(5);
  for (int round = 0; round < repeats(12); ++round) {
    const size_t count = dice.count(16);
    const auto root = static_cast<int>(dice.below(mpi_world()));
    const auto inputs = inputs_of_all(QR_F32, count, round);
    const Placed own = stage.put(inputs[mpi_rank()], dice.skew());
    const Placed all = stage.put(blank(QR_F32, count * mpi_world()), dice.skew());
    const Placed back = stage.put(blank(QR_F32, count));
    stage.comm().gather(own.data, all.data, count, QR_F32, root, stage.stream());
    stage.run({.collective = QR_SCATTER,
               .dtype = QR_F32,
               .in = all.data,
               .out = back.data,
               .count = count,
               .root = root});
    EXPECT_TRUE(back.read() == inputs[mpi_rank()]);
    const Array found = all.read();
    for (int peer = 0; peer < mpi_world(); ++peer)
      EXPECT_TRUE(found.slice(peer * count, count) ==
                  (mpi_rank() == root ? inputs[peer] : blank(QR_F32, count)));
  }
}

TEST_P(Messages, AWrongSizeOrTypeIsAMismatch) {
  for (const auto& [dtype, count, words] : {std::tuple{QR_F32, 999, "999 values of f32"},
                                            {QR_I32, 1000, "1000 values of i32"},
                                            {QR_F32, 90'000, "90000 values of f32"}}) {
    Stage stage(join(), 1 << 20);
    qr_comm* const comm = stage.comm().get();
    const Placed values = stage.put(mpi_rank() == 0 ? input(dtype, count) : blank(QR_F32, 1000));
    if (mpi_rank() == 0)
      (void)ended(stage, qr_send(comm, values.data, count, dtype, 1, stage.stream()));
    if (mpi_rank() == 1) {
      EXPECT_THAT(ended(stage, qr_recv(comm, values.data, 1000, QR_F32, 0, stage.stream())),
                  FailsWith(QR_MISMATCH,
                            std::string("expected 1000 values of f32, and rank 0 sent ") + words));
      EXPECT_TRUE(!platform().is_gpu() || std::isnan(values.read().get(999)));
    }
    MPI_Barrier(MPI_COMM_WORLD);
  }
}

TEST_P(Messages, WhatAPeerSentBeforeLeavingArrivesAndThenItIsNamed) {
  Stage stage(join(), 1 << 20);
  qr_comm* const comm = stage.comm().get();
  const Placed values = stage.put(mpi_rank() == 0 ? letter(QR_F32, 100, 0) : blank(QR_F32, 100));
  if (mpi_rank() == 0) {
    stage.comm().send(values.data, 100, QR_F32, 1, stage.stream());
    qreduce::check(qr_comm_finish(comm));
  }
  MPI_Barrier(MPI_COMM_WORLD);
  if (mpi_rank() == 1) {
    EXPECT_EQ(ended(stage, qr_recv(comm, values.data, 100, QR_F32, 0, stage.stream())), "QR_OK");
    EXPECT_TRUE(values.read() == letter(QR_F32, 100, 0));
    EXPECT_THAT(ended(stage, qr_recv(comm, values.data, 100, QR_F32, 0, stage.stream())),
                FailsWith(QR_PEER_LOST, "rank 0 left"));
  }
  MPI_Barrier(MPI_COMM_WORLD);
}

TEST_P(Messages, ADeadlineNamesThePeer) {
  for (const bool sends : {false, true}) {
    Stage stage(join({.max_blocks = sends ? 1U : 4U}), long_bytes());
    const Placed values = stage.put(blank(QR_F16, long_bytes() / 2));
    stage.comm().set_timeout(is_simulated() ? 1000 : 200);
    qr_message message = sends ? send(values, 0) : receive(values, 0);
    message.struct_size = sizeof message;
    if (mpi_rank() == 1) {
      EXPECT_THAT(ended(stage, qr_send_recv(stage.comm().get(), &message, 1, stage.stream())),
                  FailsWith(QR_TIMEOUT, "for rank 0"));
      EXPECT_EQ(std::isnan(values.read().get(values.count - 1)), platform().is_gpu() && !sends);
    }
    MPI_Barrier(MPI_COMM_WORLD);
  }
}

TEST_P(Messages, BadArgumentsAreRefusedAndNothingIsLost) {
  Stage stage(join(), 1 << 20);
  const Placed values = stage.put(input(QR_F32, 100));
  const Placed other = stage.put(blank(QR_F32, 100));
  const auto refusal = [&](std::vector<qr_message> batch) {
    for (qr_message& message : batch) message.struct_size = sizeof message;
    return outcome(qr_send_recv(stage.comm().get(), batch.data(), batch.size(), stage.stream()));
  };
  EXPECT_THAT(refusal({send(values, mpi_world())}), FailsWith(QR_INVALID_ARGUMENT, "the peer is"));
  EXPECT_THAT(refusal({send(values, QR_ANY_PEER)}),
              FailsWith(QR_INVALID_ARGUMENT, "the peer is -1"));
  EXPECT_THAT(refusal({send(values, mpi_rank())}), FailsWith(QR_INVALID_ARGUMENT, "itself"));
  EXPECT_THAT(refusal({send({nullptr, QR_F32, 1}, next())}),
              FailsWith(QR_INVALID_ARGUMENT, "NULL"));
  EXPECT_THAT(refusal({send({values.data, QR_F32, size_t{1} << 47}, next())}),
              FailsWith(QR_INVALID_ARGUMENT, "fit"));
  EXPECT_THAT(refusal({send(values, next()), receive(values, previous())}),
              FailsWith(QR_INVALID_ARGUMENT, "overlaps"));
  EXPECT_THAT(refusal({send(values, next()), send(other, mpi_rank()), receive(values, mpi_rank())}),
              FailsWith(QR_INVALID_ARGUMENT, "overlaps"));
  EXPECT_THAT(outcome(qr_gather(stage.comm().get(), values.data, other.data, 1, QR_F32, -1,
                                stage.stream())),
              FailsWith(QR_INVALID_ARGUMENT, "root"));
  stage.comm().send_recv({send(values, next()), receive(other, previous())}, stage.stream());
  EXPECT_TRUE(other.read() == make_input(QR_F32, 100, previous()));
  EXPECT_EQ(stage.comm().info().messages, 2U);
  EXPECT_EQ(refusal({send(values, next()), send(values, previous()), receive(other, next()),
                     receive(other, previous())}),
            "QR_OK");
  qr_message overlapping = receive(values, previous());
  overlapping.receives = 2;
  EXPECT_EQ(refusal({send(values, next()), overlapping}), "QR_OK");
  stage.run({.collective = QR_BARRIER});
}

TEST_P(Messages, SharesForTheWrongRootDoNotPassForTheNextGathers) {
  Stage stage(join(), 4096);
  const Placed own = stage.put(input(QR_F32, 4));
  const Placed all = stage.put(blank(QR_F32, size_t{4} * mpi_world()));
  const auto gather = [&](int root) {
    (void)qr_gather(stage.comm().get(), own.data, all.data, 4, QR_F32, root, stage.stream());
  };
  gather(next());
  gather(0);
  (void)qr_barrier(stage.comm().get(), stage.stream());
  EXPECT_THAT(outcome(qr_comm_synchronize(stage.comm().get(), stage.stream())),
              FailsWith(QR_MISMATCH, "different roots"));
}

TEST_P(Messages, OnTheCpuAReceiveMayTakeAnyPeerAndThreadsMayWaitSideBySide) {
  if (platform().is_gpu()) GTEST_SKIP();
  const qreduce::Communicator comm = join();
  int64_t own = mpi_rank();
  if (mpi_rank() != 0) comm.send(&own, 1, QR_I64, 0);
  for (int i = 1; mpi_rank() == 0 && i < mpi_world(); ++i) {
    int64_t theirs = -1;
    const int peer = comm.start({{0, 1, QR_ANY_PEER, QR_I64, &theirs, 1}}).wait();
    EXPECT_EQ(theirs, peer);
  }
  comm.barrier();
  Array arrived(QR_U8, long_bytes());
  {
    const std::jthread receiver(
        [&] { comm.recv(arrived.data(), arrived.count(), QR_U8, previous()); });
    comm.all_reduce(&own, &own, 1, QR_I64);
    comm.send(letter(QR_U8, long_bytes(), mpi_rank()).data(), long_bytes(), QR_U8, next());
  }
  EXPECT_TRUE(arrived == letter(QR_U8, long_bytes(), previous()));
}

// The messages come while the receiver polls, so at any point of its loop.
TEST_P(Messages, AReceiveFromAnyPeerIsNotOvertakenByALaterOne) {
  if (platform().is_gpu()) GTEST_SKIP();
  const qreduce::Communicator comm = join();
  int overtaken = 0;
  for (int round = 0; round < 300; ++round) {
    std::array<int64_t, 2> values{1, 2};
    comm.barrier();
    if (mpi_rank() == 0) {
      comm.send_recv(
          {{0, 1, QR_ANY_PEER, QR_I64, values.data(), 1}, {0, 1, 1, QR_I64, &values[1], 1}});
      overtaken += values[0] == 1 ? 0 : 1;
    } else if (mpi_rank() == 1) {
      const auto start = std::chrono::steady_clock::now();
      while (std::chrono::steady_clock::now() - start < 5us) continue;
      for (const int64_t& value : values) comm.send(&value, 1, QR_I64, 0);
    }
  }
  EXPECT_EQ(overtaken, 0);
}

}  // namespace
}  // namespace qr::test
