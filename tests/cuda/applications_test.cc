// What applications do with CUDA around their collectives.
#include <future>
#include <thread>

#include "tests/cuda/driver.h"
#include "tests/fault/job.h"

namespace qr::test {
namespace {

QR_FAULT_SUITE(Applications);

constexpr size_t kCount = 100'000;
constexpr size_t kBytes = kCount * sizeof(float);

cudaStream_t native(const std::shared_ptr<void>& stream) {
  return static_cast<cudaStream_t>(stream.get());
}

CUresult create_context(CUcontext* context, int ordinal) {
#if CUDA_VERSION >= 13000
  return QR_DRIVER(cuCtxCreate)(context, nullptr, 0, ordinal);
#else
  return QR_DRIVER(cuCtxCreate)(context, 0, ordinal);
#endif
}

bool holds_only(Rank& me, const void* memory, double value) {
  return me.platform().read(memory, QR_F32, kCount) == filled(kCount, value);
}

TEST_P(Applications, ADeviceResetFailsTheGroupAndANewOneWorks) {
  Job(2, options(), [](Rank& me) {
    for (const char* group : {"first", "second"}) {
      const qreduce::Communicator comm = me.join(group);
      const qreduce::Buffer buffer = comm.allocate(kMiB);
      EXPECT_EQ(me.reduce(comm), "QR_OK");
      me.meet_peers();
      EXPECT_CUDA(cudaDeviceReset());
      // This starts the GPU again, under the same handle.
      EXPECT_CUDA(cudaFree(nullptr));
      EXPECT_THAT(outcome([&] { comm.barrier(); }), FailsWith(QR_DEVICE_ERROR, "has been reset"));
    }
    EXPECT_EQ(me.reduce(me.join("third")), "QR_OK");
  });
}

TEST_P(Applications, AGraphMayReduceMemoryThatItAllocates) {
  if (by_daemon()) GTEST_SKIP() << "it cannot be captured";
  Job(2, options(), [](Rank& me) {
    const qreduce::Communicator comm = me.join();
    const auto stream = me.platform().make_stream();
    const Memory values = me.platform().upload(filled(kCount, 1));
    const Work replay = me.platform().capture(stream.get(), [&] {
      void* own = nullptr;
      EXPECT_CUDA(cudaMallocAsync(&own, kBytes, native(stream)));
      comm.all_reduce(values.get(), own, kCount, QR_F32, QR_SUM, QR_CODEC_EXACT, stream.get());
      comm.all_reduce(own, values.get(), kCount, QR_F32, QR_SUM, QR_CODEC_EXACT, stream.get());
      EXPECT_CUDA(cudaFreeAsync(own, native(stream)));
    });
    replay();
    replay();
    EXPECT_TRUE(holds_only(me, values.get(), 16));

    std::vector<float> on_host(kCount);
    EXPECT_THAT(outcome([&] {
                  me.platform().capture(stream.get(), [&] {
                    comm.all_reduce(on_host.data(), values.get(), kCount, QR_F32, QR_SUM,
                                    QR_CODEC_EXACT, stream.get());
                  });
                }),
                FailsWith(QR_INVALID_ARGUMENT, "host memory"));
  });
}

TEST_P(Applications, AGroupsWholeLifeSpoilsNoCaptureOfAnotherThread) {
  Job(2, options(), [](Rank& me) {
    const auto captured = me.platform().make_stream();
    const auto other = me.platform().make_stream();
    const Memory source = me.platform().upload(filled(kCount, 5));
    const Memory target = me.platform().upload(filled(kCount, 0));
    const Memory sums = me.platform().upload(filled(kCount, 1));
    int ordinal = 0;
    EXPECT_CUDA(cudaGetDevice(&ordinal));
    const std::string device = std::to_string(ordinal);
    me.options().device = device.c_str();
    const auto live = [&] {
      const qreduce::Communicator comm = me.join();
      comm.allocate(kMiB);
      comm.all_reduce(sums.get(), sums.get(), kCount, QR_F32, QR_SUM, QR_CODEC_EXACT, other.get());
      comm.synchronize(other.get());
    };
    me.platform().capture(captured.get(), [&] {
      std::async(std::launch::async, live).get();
      me.platform().copy(target.get(), source.get(), kBytes, captured.get());
    })();
    EXPECT_TRUE(holds_only(me, target.get(), 5));
    EXPECT_TRUE(holds_only(me, sums.get(), 2));
  });
}

TEST_P(Applications, FreeingABufferWaitsForAGraphThatUsesIt) {
  if (by_daemon()) GTEST_SKIP() << "it cannot be captured";
  Job(1, options(), [](Rank& me) {
    const qreduce::Communicator comm = me.join();
    const auto stream = me.platform().make_stream();
    qreduce::Buffer buffer = comm.allocate(kBytes);
    const Memory sums = me.platform().allocate(kBytes);
    me.platform().write(buffer.data(), filled(kCount, 3));
    const Work replay = me.platform().capture(stream.get(), [&] {
      me.platform().delay(300ms, stream.get());
      comm.all_reduce(buffer.data(), sums.get(), kCount, QR_F32, QR_SUM, QR_CODEC_EXACT,
                      stream.get());
    });
    replay();
    buffer = {};
    EXPECT_CUDA(cudaStreamQuery(native(stream)));
    EXPECT_TRUE(holds_only(me, sums.get(), 3));
  });
}

TEST_P(Applications, AStreamOfAnotherGpuIsRefusedAndTheGroupGoesOn) {
  Job(2, options(), [](Rank& me) {
    const qreduce::Communicator comm = me.join();
    const Memory values = me.platform().upload(filled(kCount, 1));
    int own = 0;
    int gpus = 0;
    EXPECT_CUDA(cudaGetDevice(&own));
    EXPECT_CUDA(cudaGetDeviceCount(&gpus));
    // With only one GPU, a second context stands for another.
    CUcontext context = nullptr;
    CUstream foreign = nullptr;
    EXPECT_CUDA(create_context(&context, (own + 1) % gpus));
    EXPECT_CUDA(QR_DRIVER(cuStreamCreate)(&foreign, CU_STREAM_NON_BLOCKING));
    EXPECT_CUDA(QR_DRIVER(cuCtxPopCurrent)(&context));
    EXPECT_THAT(outcome(qr_all_reduce(comm.get(), values.get(), values.get(), kCount, QR_F32,
                                      QR_SUM, QR_CODEC_EXACT, foreign)),
                FailsWith(QR_INVALID_ARGUMENT, "another GPU"));
    EXPECT_EQ(me.reduce(comm), "QR_OK");
    EXPECT_TRUE(holds_only(me, values.get(), 1));
  });
}

}  // namespace
}  // namespace qr::test
