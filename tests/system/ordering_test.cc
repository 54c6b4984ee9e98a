// Short runs that lean on each fence. tests/simulator shows that they fail without any one of them.
#include <thread>

#include "tests/support/bench.h"
#include "tests/support/outcome.h"
#include "tests/system/fixture.h"

namespace qr::test {
namespace {

QR_SYSTEM_SUITE(Ordering);

constexpr size_t kCount = 1 << 18;

Array sum_of_round(int round) {
  std::vector<Array> inputs;
  inputs.reserve(mpi_world());
  for (int rank = 0; rank < mpi_world(); ++rank)
    inputs.push_back(make_input(QR_I32, kCount, round * 64 + rank, Kind::kAnyBits));
  return exact_all_reduce(inputs, QR_SUM);
}

TEST_P(Ordering, NoStepReadsTheRingTooEarlyOrTooLate) {
  for (const qr_algorithm algorithm : kAlgorithms) {
    Rig rig(join_narrow(algorithm), 4 * kCount);
    for (int round = 0; round < 2; ++round) {
      EXPECT_TRUE(rig.reduce(input(QR_I32, kCount, round, Kind::kAnyBits)) == sum_of_round(round));
    }
  }
}

// In a graph nothing lies between two kernels, not even an event.
TEST_P(Ordering, PeersReadTheInputThatTheKernelBeforeHasWritten) {
  const qreduce::Communicator comm = join_narrow(QR_ALGORITHM_TWO_SHOT);
  const auto stream = platform().make_stream();
  const Memory plain = platform().allocate(4 * kCount);
  const qreduce::Buffer buffer = comm.allocate(8 * kCount);
  Work work = [&] {
    comm.permute(plain.get(), buffer.data(), 1, 1, kCount, 4, stream.get());
    comm.all_reduce(buffer.data(), buffer.data<int32_t>() + kCount, kCount, QR_I32, QR_SUM,
                    QR_CODEC_EXACT, stream.get());
  };
  if (GetParam().executor == QR_EXECUTOR_INLINE) work = platform().capture(stream.get(), work);
  for (int round = 0; round < 12; ++round) {
    const Array values = input(QR_I32, kCount, round, Kind::kAnyBits);
    // The ranks take turns to be late.
    if (round % mpi_world() == mpi_rank())
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
    platform().write(plain.get(), values);
    work();
    EXPECT_TRUE(platform().read(buffer.data<int32_t>() + kCount, QR_I32, kCount) ==
                sum_of_round(round));
  }
  EXPECT_EQ(outcome(comm.status()), "QR_OK");
}

TEST_P(Ordering, BlocksOfEveryKindMayShareAWarp) {
  Rig rig(join_narrow(QR_ALGORITHM_TWO_SHOT), kCount);
  rig.check(input(QR_F16, kCount / 8, 0, Kind::kAnyBlocks), {.codec = QR_CODEC_Q4});
}

}  // namespace
}  // namespace qr::test
