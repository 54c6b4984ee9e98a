#include <mpi.h>

#include "tests/system/fixture.h"

namespace {

// Rank 0 tells the story, and the others add only what went wrong.
class FailurePrinter : public testing::EmptyTestEventListener {
  void OnTestPartResult(const testing::TestPartResult& result) override {
    if (result.failed()) std::cout << "rank " << qr::test::mpi_rank() << ": " << result << '\n';
  }
};

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  // Streams that share a queue wait for each other, and a Parking test needs seven that do not. But
  // under MPS all ranks draw their queues from one pool, which 32 each would exhaust.
  const char* const queues = qr::test::mpi_world() <= 2   ? "32"
                             : qr::test::mpi_world() <= 4 ? "16"
                                                          : "8";
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", queues, 0);  // NOLINT(concurrency-mt-unsafe)
  testing::InitGoogleTest(&argc, argv);
  if (qr::test::mpi_rank() != 0) {
    testing::TestEventListeners& listeners = testing::UnitTest::GetInstance()->listeners();
    delete listeners.Release(listeners.default_result_printer());
    listeners.Append(new FailurePrinter);
  }
  const int code = qr::test::shared_platform() != nullptr ? RUN_ALL_TESTS() : qr::test::kSkipped;
  MPI_Finalize();
  return code;
}
