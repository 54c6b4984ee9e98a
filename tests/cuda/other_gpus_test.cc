// GPUs unlike the one at hand, by way of a driver that answers as theirs would.
#include "tests/cuda/driver.h"
#include "tests/fault/job.h"
#include "tests/support/bench.h"

namespace {

// Each rank sets them for its own process.
int shared_memory_limit = INT_MAX;
bool can_import = true;

}  // namespace

#pragma GCC visibility push(default)

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  const CUresult code = QR_DRIVER(cuDeviceGetAttribute)(value, attribute, device);
  if (attribute == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)
    *value = std::min(*value, shared_memory_limit);
  return code;
}

CUresult cuMemSetAccess(CUdeviceptr memory, size_t size_bytes, const CUmemAccessDesc* access,
                        size_t count) {
  if (!can_import) return CUDA_ERROR_INVALID_DEVICE;
  return QR_DRIVER(cuMemSetAccess)(memory, size_bytes, access, count);
}

#pragma GCC visibility pop

namespace qr::test {
namespace {

QR_FAULT_SUITE(OtherGpus);

// The most shared memory that a kernel which `work` launches has been allowed.
int shared_bytes_allowed(Stream handle, const Work& work) {
  auto* const stream = static_cast<cudaStream_t>(handle);
  cudaGraph_t graph = nullptr;
  EXPECT_CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  work();
  EXPECT_CUDA(cudaStreamEndCapture(stream, &graph));
  std::array<cudaGraphNode_t, 16> nodes{};
  size_t count = nodes.size();
  EXPECT_CUDA(cudaGraphGetNodes(graph, nodes.data(), &count));
  int most = 0;
  for (cudaGraphNode_t node : std::span(nodes).first(count)) {
    CUDA_KERNEL_NODE_PARAMS kernel{};
    if (QR_DRIVER(cuGraphKernelNodeGetParams)(node, &kernel) != CUDA_SUCCESS) continue;
    int total = 0;
    for (const auto part :
         {CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES}) {
      int size_bytes = 0;
      EXPECT_CUDA(QR_DRIVER(cuFuncGetAttribute)(&size_bytes, part, kernel.func));
      total += size_bytes;
    }
    most = std::max(most, total);
  }
  return most;
}

TEST_P(OtherGpus, KernelsKeepToTheSharedMemoryOfAnAdaGpu) {
  if (by_daemon()) GTEST_SKIP() << "the daemon has the real driver";
  constexpr size_t kCount = 1 << 21;
  Job(2, options(), [](Rank& me) {
    shared_memory_limit = 101'376;
    const qreduce::Communicator comm = me.join();
    const auto stream = me.platform().make_stream();
    for (const qr_dtype dtype : {QR_F32, QR_BF16}) {
      const std::vector inputs{make_input(dtype, kCount, 0), make_input(dtype, kCount, 1)};
      const Memory memory = me.platform().upload(inputs[me.rank()]);
      const auto reduce = [&] {
        comm.all_reduce(memory.get(), memory.get(), kCount, dtype, QR_SUM, QR_CODEC_Q8,
                        stream.get());
      };
      reduce();
      const Array result = me.platform().read(memory.get(), dtype, kCount);
      EXPECT_EQ(Judge(inputs, QR_SUM).judge(result, QR_CODEC_Q8).wrong, 0U);
      EXPECT_THAT(shared_bytes_allowed(stream.get(), reduce),
                  testing::AllOf(testing::Gt(0), testing::Le(shared_memory_limit)));
    }
    shared_memory_limit = 49'152;
    EXPECT_THAT(outcome([&] { me.join("too small"); }), FailsWith(QR_UNSUPPORTED, "49152"));
  });
}

TEST_P(OtherGpus, AFailedImportGivesTheHostLinkAndOneWarningAndLeavesCallsToNccl) {
  if (by_daemon()) GTEST_SKIP() << "its bounce buffer needs an import too";
  Job(2, options(), [](Rank& me) {
    can_import = me.rank() == 0;
    me.options().max_blocks = 16;
    testing::internal::CaptureStderr();
    for (const char* group : {"first", "second"}) {
      const qreduce::Communicator comm = me.join(group);
      EXPECT_EQ(comm.info().link, QR_LINK_HOST);
      EXPECT_EQ(comm.info().takeover_max_bytes, 0U);
      EXPECT_EQ(me.reduce(comm, 300'000), "QR_OK");
    }
    EXPECT_THAT(testing::internal::GetCapturedStderr(),
                testing::MatchesRegex(me.rank() == 0 ? "[^\n]*--gpus-per-task[^\n]*\n" : ""));
  });
}

TEST_P(OtherGpus, ARankWhoseDriverMustCompileTheKernelsFailsNoPeer) {
  if (by_daemon()) GTEST_SKIP() << "once is enough, since it takes a minute";
  const auto start_from_ptx = [] {
    for (const char* variable : {"CUDA_FORCE_PTX_JIT", "CUDA_CACHE_DISABLE"})
      setenv(variable, "1", 1);  // NOLINT(concurrency-mt-unsafe)
    try {
      return open_platform(QR_BACKEND_CUDA, 1) != nullptr;
    } catch (const std::runtime_error&) {
      return false;
    }
  };
  if (in_child([&] { _exit(start_from_ptx() ? 0 : 1); }) != 0) GTEST_SKIP() << "there is no PTX";
  Job(2, options(5000), [&](Rank& me) {
    if (me.rank() == 1) start_from_ptx();
    me.platform();
    me.meet_peers();
    EXPECT_EQ(me.reduce(me.join()), "QR_OK");
  });
}

}  // namespace
}  // namespace qr::test
