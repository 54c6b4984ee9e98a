#include <mpi.h>

#include <thread>

#include "tests/system/fixture.h"

namespace {

// Rank 0 tells the story, and the others add only what went wrong.
class FailurePrinter : public testing::EmptyTestEventListener {
  void OnTestPartResult(const testing::TestPartResult& result) override {
    if (result.failed()) std::cout << "rank " << qr::test::mpi_rank() << ": " << result << '\n';
  }
};

// A rank that leaves a test early may leave its peers in an MPI call, which has no deadline.
class MeetAfterEachTest : public testing::EmptyTestEventListener {
 public:
  MeetAfterEachTest() { MPI_Comm_dup(MPI_COMM_WORLD, &comm_); }

 private:
  void OnTestEnd(const testing::TestInfo& test) override {
    // Twice a group's timeout, so that no kernel is running when the job is ended.
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
    MPI_Request meeting = MPI_REQUEST_NULL;
    MPI_Ibarrier(comm_, &meeting);
    for (int has_met = 0; has_met == 0; std::this_thread::yield()) {
      MPI_Test(&meeting, &has_met, MPI_STATUS_IGNORE);
      if (!test.result()->Failed() || std::chrono::steady_clock::now() < deadline) continue;
      std::cerr << "rank " << qr::test::mpi_rank() << " failed " << test.name()
                << ", and its peers are stuck in it\n";
      MPI_Abort(MPI_COMM_WORLD, 1);
    }
  }

  MPI_Comm comm_ = MPI_COMM_NULL;
};

int run_tests() {
  int devices = qr::test::shared_platform() != nullptr ? 1 : 0;
  MPI_Allreduce(MPI_IN_PLACE, &devices, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  if (devices == 0) return qr::test::kSkipped;
  if (devices == qr::test::mpi_world()) return RUN_ALL_TESTS();
  std::cerr << "only " << devices << " of the ranks could open a GPU\n";
  return 1;
}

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
  testing::TestEventListeners& listeners = testing::UnitTest::GetInstance()->listeners();
  if (qr::test::mpi_rank() != 0) {
    delete listeners.Release(listeners.default_result_printer());
    listeners.Append(new FailurePrinter);
  }
  listeners.Append(new MeetAfterEachTest);
  const int code = run_tests();
  MPI_Finalize();
  return code;
}
