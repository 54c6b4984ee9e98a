// Calls whose blocks find no room, or no peer, for longer than their patience.
#include <mpi.h>

#include <thread>

#include "client/tools/bench/reference/fused.h"
#include "tests/support/outcome.h"
#include "tests/system/stage.h"

namespace qr::test {
namespace {

using namespace std::chrono_literals;

class Parking : public SystemTest {
 protected:
  void SetUp() override {
    if (!platform().is_gpu() || mpi_world() == 1 || is_slow()) GTEST_SKIP() << "no block is parked";
  }

  // The last rank starts after the others have parked.
  static void let_one_be_late() {
    MPI_Barrier(MPI_COMM_WORLD);
    if (mpi_rank() == mpi_world() - 1) std::this_thread::sleep_for(is_simulated() ? 600ms : 60ms);
  }

  // Replays the call from a graph, where no gate waits for the late rank in the kernel's place.
  static void run_late(Stage& stage, const qr_call& call) {
    const Work replay =
        platform().capture(stage.stream(), [&] { stage.comm().submit(call, stage.stream()); });
    let_one_be_late();
    replay();
    stage.run({.collective = QR_BARRIER});
  }
};
INSTANTIATE_TEST_SUITE_P(, Parking,
                         testing::Values(Way{QR_EXECUTOR_INLINE, QR_LINK_AUTO},
                                         Way{QR_EXECUTOR_INLINE, QR_LINK_HOST}),
                         testing::PrintToStringParamName());

TEST_P(Parking, EveryProtocolResumesInPlace) {
  for (const qr_algorithm algorithm : kAlgorithms) {
    Stage stage(join({.algorithm = algorithm, .max_blocks = 2}), 2 << 20);
    for (const auto& [count, home, codec] : {std::tuple{3000, Home::kPlain, QR_CODEC_EXACT},
                                             {900'000, Home::kPlain, QR_CODEC_EXACT},
                                             {900'000, Home::kFirstBuffer, QR_CODEC_EXACT},
                                             {100'000, Home::kPlain, QR_CODEC_Q8}}) {
      const auto inputs = inputs_of_all(QR_BF16, count, count);
      const Placed values = stage.put(inputs[mpi_rank()], 0, home);
      run_late(stage, {.dtype = QR_BF16,
                       .codec = codec,
                       .in = values.data,
                       .out = values.data,
                       .count = values.count});
      EXPECT_EQ(Judge(inputs, QR_SUM, false).judge(values.read(), codec).wrong, 0U) << count;
    }
  }
}

// A block that sent its tile again would add the carry that it has just written.
TEST_P(Parking, ACarryIsAddedOnce) {
  constexpr size_t kCount = 400'000;
  Stage stage(join({.max_blocks = 1}), 4 << 20);
  std::vector<Array> results;
  for (const bool is_late : {false, true}) {
    const Placed values = stage.put(input(QR_BF16, kCount));
    const Placed carry = stage.put(Array(QR_BF16, kCount));
    const qr_call call{.dtype = QR_BF16,
                       .codec = QR_CODEC_Q4,
                       .in = values.data,
                       .out = values.data,
                       .count = kCount,
                       .feedback = carry.data};
    is_late ? run_late(stage, call) : stage.run(call);
    results.push_back(values.read());
    results.push_back(carry.read());
  }
  EXPECT_TRUE(results[0] == results[2] && results[1] == results[3]);
}

// Under LL, the blocks of a row wait for each other as well.
TEST_P(Parking, ANormAddsItsResidualOnce) {
  constexpr size_t kColumns = 4096;
  Stage stage(join({.algorithm = QR_ALGORITHM_ONE_SHOT}), 1 << 20);
  for (const int round : {0, 1}) {
    const auto inputs = inputs_of_all(QR_BF16, 2 * kColumns, round);
    const Array old = make_input(QR_BF16, 2 * kColumns, 7 + round);
    const Array weight = make_input(QR_BF16, kColumns, 9);
    const Placed values = stage.put(inputs[mpi_rank()]);
    const Placed residual = stage.put(old);
    const qr_norm norm{sizeof norm, 1e-5F, residual.data, residual.data, stage.put(weight).data};
    run_late(stage, {.dtype = QR_BF16,
                     .in = values.data,
                     .out = values.data,
                     .count = values.count,
                     .columns = kColumns,
                     .norm = &norm});
    const Array fresh = exact_all_reduce(std::array{exact_all_reduce(inputs, QR_SUM), old}, QR_SUM);
    EXPECT_TRUE(residual.read() == fresh);
    EXPECT_EQ(count_wrong_norms(fresh, weight, 1e-5F, std::nullopt, values.read()), 0U);
  }
}

TEST_P(Parking, ADeadlineStillNamesTheAbsentRankAndPoisonsAllOfTheOutput) {
  constexpr size_t kCount = 1 << 18;
  const qreduce::Communicator comm = join({.max_blocks = 4});
  const auto stream = platform().make_stream();
  const Memory memory = platform().upload(input(QR_F32, kCount));
  comm.set_timeout(is_simulated() ? 1500 : 200);
  if (mpi_rank() != 0) {
    comm.all_reduce(memory.get(), memory.get(), kCount, QR_F32, QR_SUM, QR_CODEC_EXACT,
                    stream.get());
    const Array result = platform().read(memory.get(), QR_F32, kCount);
    size_t numbers = 0;
    for (size_t i = 0; i < kCount; ++i) numbers += std::isnan(result.get(i)) ? 0 : 1;
    EXPECT_EQ(numbers, 0U);
    EXPECT_THAT(outcome(comm.status()), FailsWith(QR_TIMEOUT, "rank 0"));
  }
  MPI_Barrier(MPI_COMM_WORLD);
}

// Each group would fill a shared GPU by itself, or a fifth of its own.
TEST_P(Parking, GroupsThatOverfillTheGpuMayStartInAnyOrder) {
  constexpr size_t kGroups = 7;
  struct Lane {
    qreduce::Communicator comm;
    std::shared_ptr<void> stream;
    qreduce::Buffer buffer;
    Memory plain;
    std::byte* values;
    Array sum;
    Work replay;
  };
  std::vector<Lane> lanes;
  lanes.reserve(kGroups);
  for (size_t group = 0; group < kGroups; ++group) {
    const size_t count = group % 3 == 0 ? 16'000 : 500'000;
    const auto inputs = inputs_of_all(QR_I32, count, group, Kind::kAnyBits);
    Lane& lane = lanes.emplace_back(Lane{join({.timeout_ms = is_simulated() ? 10'000U : 5000U}),
                                         platform().make_stream(),
                                         {},
                                         platform().allocate(4 * count),
                                         nullptr,
                                         exact_all_reduce(inputs, QR_SUM),
                                         {}});
    lane.buffer = lane.comm.allocate(4 * count);
    lane.values = group % 3 == 2 ? lane.buffer.data<std::byte>() : lane.plain.get();
    platform().write(lane.values, inputs[mpi_rank()]);
    lane.replay = platform().capture(lane.stream.get(), [&] {
      lane.comm.all_reduce(lane.values, lane.values, count, QR_I32, QR_SUM, QR_CODEC_EXACT,
                           lane.stream.get());
    });
  }
  MPI_Barrier(MPI_COMM_WORLD);
  for (size_t i = 0; i < kGroups; ++i) lanes[mpi_rank() % 2 == 0 ? i : kGroups - 1 - i].replay();
  for (const Lane& lane : lanes) {
    EXPECT_TRUE(platform().read(lane.values, QR_I32, lane.sum.count()) == lane.sum);
    EXPECT_EQ(outcome(lane.comm.status()), "QR_OK");
  }
}

}  // namespace
}  // namespace qr::test
