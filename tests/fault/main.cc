#include "tests/fault/job.h"

int main(int argc, char** argv) {
  using namespace qr::test;
  testing::InitGoogleTest(&argc, argv);
  // It asks in a child, so that this process can still fork ranks.
  const bool has_device =
      in_child([] { _exit(open_platform(backend_under_test(), 0) ? 0 : 1); }) == 0;
  return has_device ? RUN_ALL_TESTS() : kSkipped;
}
