#include "tests/fault/job.h"

int main(int argc, char** argv) {
  namespace test = qr::test;
  testing::InitGoogleTest(&argc, argv);
  // It asks in a child, so that this process can still fork ranks.
  const bool has_device = test::in_child([] {
                            _exit(test::open_platform(test::backend_under_test(), 0) ? 0 : 1);
                          }) == 0;
  return has_device ? RUN_ALL_TESTS() : test::kSkipped;
}
