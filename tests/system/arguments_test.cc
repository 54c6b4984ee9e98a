#include "tests/support/outcome.h"
#include "tests/system/fixture.h"

namespace qr::test {
namespace {

QR_SYSTEM_SUITE(Arguments);

TEST_P(Arguments, ABadCallNamesItsCauseAndWritesNothing) {
  Rig rig(join(), 1024);
  const Array before = input(QR_F32, 64);
  const Memory memory = platform().upload(before);
  const qreduce::Buffer buffer = rig.comm().allocate(100);
  std::array<float, 8> on_host{};
  const auto with = [&](const std::function<void(qr_call&)>& change) {
    qr_call call{0, QR_ALL_REDUCE, QR_F32, QR_SUM, QR_CODEC_Q8, 0, memory.get(), memory.get(), 8};
    change(call);
    return outcome(qr_submit(rig.comm().get(), &call, nullptr));
  };
  const auto refused = [](const char* phrase) { return FailsWith(QR_INVALID_ARGUMENT, phrase); };

  EXPECT_THAT(with([](qr_call& call) { call.in = nullptr; }), refused("input is NULL"));
  EXPECT_THAT(with([](qr_call& call) { call.out = nullptr; }), refused("output is NULL"));
  EXPECT_THAT(with([](qr_call& call) { call.dtype = qr_dtype{256}; }), refused("dtype"));
  EXPECT_THAT(with([](qr_call& call) { call.op = qr_op{-1}; }), refused("op"));
  EXPECT_THAT(with([](qr_call& call) { call.dtype = QR_I32; }), refused("use the exact codec"));
  EXPECT_THAT(with([](qr_call& call) { call.op = QR_MAX; }), refused("use the exact codec"));
  EXPECT_THAT(with([](qr_call& call) { call.count = SIZE_MAX / 2; }), refused("does not fit"));
  EXPECT_THAT(with([](qr_call& call) { call.struct_size = 1 << 20; }), refused("struct_size"));
  EXPECT_THAT(with([&](qr_call& call) { call.out = memory.get() + 4; }), refused("overlap"));
  EXPECT_THAT(with([&](qr_call& call) { call.out = buffer.data<char>() + 80; }),
              refused("past the end"));
  if (platform().is_gpu()) {
    EXPECT_THAT(with([&](qr_call& call) { call.in = on_host.data(); }), refused("cpu back end"));
  }

  EXPECT_TRUE(platform().read(memory.get(), QR_F32, 64) == before);
  // All ranks made the same mistakes, so the group goes on.
  rig.check(before);
}

TEST_P(Arguments, ALongerStructIsAcceptedUnlessItsNewFieldsAreSet) {
  const qreduce::Communicator comm = join();
  struct {
    qr_call known;
    uint64_t future;
  } call{};
  call.known.struct_size = sizeof call;
  EXPECT_EQ(outcome(qr_submit(comm.get(), &call.known, nullptr)), "QR_OK");
  call.future = 1;
  EXPECT_THAT(outcome(qr_submit(comm.get(), &call.known, nullptr)),
              FailsWith(QR_INVALID_ARGUMENT, "does not know"));
}

TEST_P(Arguments, BuffersStartAsZerosAndAreFreedOnce) {
  const qreduce::Communicator comm = join();
  for (int round = 0; round < 2; ++round) {
    void* buffer = nullptr;
    qreduce::check(qr_buffer_alloc(comm.get(), 4000, &buffer));
    EXPECT_TRUE(platform().read(buffer, QR_F32, 1000) == Array(QR_F32, 1000));
    platform().write(buffer, input(QR_F32, 1000));
    EXPECT_EQ(outcome(qr_buffer_free(comm.get(), buffer)), "QR_OK");
    EXPECT_THAT(outcome(qr_buffer_free(comm.get(), buffer)),
                FailsWith(QR_INVALID_ARGUMENT, "freed already"));
  }
}

TEST_P(Arguments, ABufferThatCannotFitIsRefusedAndTheGroupGoesOn) {
  Rig rig(join(), 1024);
  for (const size_t size : {size_t{1} << 46, SIZE_MAX}) {
    EXPECT_THAT(outcome([&] { rig.comm().allocate(size); }), FailsWith(QR_OUT_OF_MEMORY, "memory"));
  }
  rig.check(input(QR_F32, 100), {.group_buffers = true});
}

TEST_P(Arguments, InfoShowsThePlanAndTheCounters) {
  Rig rig(join_narrow(QR_ALGORITHM_TWO_SHOT), 1024);
  rig.reduce(input(QR_F32, 100));
  rig.reduce(input(QR_F16, 50));
  const qr_comm_info info = rig.comm().info();
  EXPECT_EQ(info.rank, mpi_rank());
  EXPECT_EQ(info.world, mpi_world());
  EXPECT_EQ(info.backend, platform().backend());
  EXPECT_EQ(info.executor, GetParam().executor);
  EXPECT_EQ(info.algorithm, QR_ALGORITHM_TWO_SHOT);
  EXPECT_LE(info.blocks, 2U);
  EXPECT_EQ(info.calls, 2U);
  EXPECT_EQ(info.bytes, 500U);
  EXPECT_EQ(info.culprit, -1);
  EXPECT_EQ(info.device[0] != '\0', platform().is_gpu());
}

}  // namespace
}  // namespace qr::test
