#include <mpi.h>

#include <cmath>

#include "tests/support/outcome.h"
#include "tests/system/fixture.h"

namespace qr::test {
namespace {

class Mismatch : public SystemTest {
 protected:
  static constexpr size_t kCount = 1 << 19;

  void SetUp() override {
    if (mpi_world() == 1) GTEST_SKIP() << "one rank cannot disagree";
  }

  static bool is_odd_one() { return mpi_rank() == mpi_world() - 1; }

  // The last rank changes its call. No rank may end up with numbers that look like a sum.
  static std::string outcome_if(
      size_t count,
      const std::function<void(qr_call&, const qreduce::Communicator&, void* buffer)>& change) {
    const qreduce::Communicator comm = join();
    const qreduce::Buffer buffer = comm.allocate(kCount * 4);
    const Memory in = platform().upload(input(QR_F32, kCount));
    const Memory out = platform().upload(Array(QR_F32, kCount));
    qr_call call{0, QR_ALL_REDUCE, QR_F32, QR_SUM, QR_CODEC_EXACT, 0, in.get(), out.get(), count};
    if (is_odd_one()) change(call, comm, buffer.data());
    (void)qr_submit(comm.get(), &call, nullptr);

    const Array result = platform().read(call.out, call.dtype, call.count);
    size_t numbers = 0;
    for (size_t i = 0; i < result.count(); ++i) {
      const double value = result.get(i);
      if (!std::isnan(value) && (platform().is_gpu() || value != 0)) ++numbers;
    }
    EXPECT_EQ(numbers, 0U);
    const std::string first = outcome(comm.status());
    EXPECT_EQ(outcome(qr_submit(comm.get(), &call, nullptr)), first) << "a failure is sticky";
    MPI_Barrier(MPI_COMM_WORLD);
    return first;
  }
};
INSTANTIATE_TEST_SUITE_P(, Mismatch, testing::ValuesIn(all_ways()),
                         testing::PrintToStringParamName());

TEST_P(Mismatch, OfCountsIsAnErrorOnEveryRank) {
  EXPECT_THAT(outcome_if(8, [](qr_call& call, auto&, void*) { call.count = 9; }),
              FailsWith(QR_MISMATCH, "call 1", "passed 8 values", "passed 9 values"));
  // These two take different kernels and grids.
  EXPECT_THAT(outcome_if(kCount, [](qr_call& call, auto&, void*) { call.count = 0; }),
              FailsWith(QR_MISMATCH, "passed 524288 values", "passed 0 values"));
}

TEST_P(Mismatch, OfTypesIsAnErrorOnEveryRank) {
  EXPECT_THAT(outcome_if(4096, [](qr_call& call, auto&, void*) { call.dtype = QR_BF16; }),
              FailsWith(QR_MISMATCH, "type f32", "type bf16"));
}

TEST_P(Mismatch, OfOperationsIsAnErrorOnEveryRank) {
  EXPECT_THAT(outcome_if(kCount, [](qr_call& call, auto&, void*) { call.op = QR_MAX; }),
              FailsWith(QR_MISMATCH, "operation sum", "operation max"));
}

TEST_P(Mismatch, OfCodecsIsAnErrorOnEveryRank) {
  EXPECT_THAT(outcome_if(4096, [](qr_call& call, auto&, void*) { call.codec = QR_CODEC_Q8; }),
              FailsWith(QR_MISMATCH, "codec exact", "codec q8"));
}

TEST_P(Mismatch, InSaturatingIsAnErrorOnEveryRank) {
  EXPECT_THAT(outcome_if(4096, [](qr_call& call, auto&, void*) { call.saturate = 1; }),
              FailsWith(QR_MISMATCH, "saturate off", "saturate on"));
}

TEST_P(Mismatch, OfAnAllocationAndACallIsAnErrorOnEveryRank) {
  if (platform().is_gpu() && GetParam().executor == QR_EXECUTOR_INLINE) {
    GTEST_SKIP() << "beside graphs, only the deadline tells";
  }
  const qreduce::Communicator comm = join();
  (void)outcome([&] { is_odd_one() ? void(comm.allocate(100)) : comm.barrier(); });
  EXPECT_THAT(outcome(qr_comm_synchronize(comm.get(), nullptr)),
              FailsWith(QR_MISMATCH, "qr_buffer_alloc"));
  MPI_Barrier(MPI_COMM_WORLD);
}

TEST_P(Mismatch, InUsingGroupBuffersIsAnErrorOnEveryRank) {
  EXPECT_THAT(
      outcome_if(kCount, [](qr_call& call, auto&, void* buffer) { call.in = call.out = buffer; }),
      FailsWith(QR_MISMATCH, "plain memory", "group buffer"));
}

TEST_P(Mismatch, FollowsACallThatOnlyOneRankHadRefused) {
  const auto refuse_one = [](qr_call& call, const qreduce::Communicator& comm, void*) {
    EXPECT_EQ(qr_all_reduce(comm.get(), nullptr, call.out, 8, QR_F32, QR_SUM, call.codec, nullptr),
              QR_INVALID_ARGUMENT);
  };
  EXPECT_THAT(outcome_if(8, refuse_one), FailsWith(QR_MISMATCH, "1 earlier calls refused"));
}

TEST_P(Mismatch, OfBufferSizesIsAnErrorOnEveryRank) {
  const qreduce::Communicator comm = join();
  EXPECT_THAT(outcome([&] { comm.allocate(is_odd_one() ? 200 : 100); }),
              FailsWith(QR_MISMATCH, "100", "200"));
}

TEST_P(Mismatch, OfOptionsFailsTheJoinOnEveryRank) {
  qr_comm_options options{};
  options.codec = is_odd_one() ? QR_CODEC_Q6 : QR_CODEC_EXACT;
  EXPECT_THAT(outcome([&] { join(options); }), FailsWith(QR_MISMATCH, "codec exact", "codec q6"));
}

}  // namespace
}  // namespace qr::test
