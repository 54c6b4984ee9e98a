#include <mpi.h>

#include "tests/system/fixture.h"

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  // The other ranks print only their failures.
  if (qr::test::mpi_rank() != 0) GTEST_FLAG_SET(brief, true);
  testing::InitGoogleTest(&argc, argv);
  const int code = qr::test::shared_platform() != nullptr ? RUN_ALL_TESTS() : qr::test::kSkipped;
  MPI_Finalize();
  return code;
}
