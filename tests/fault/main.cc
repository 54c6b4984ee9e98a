#include <sys/wait.h>

#include "tests/fault/job.h"

namespace {

// Asks in a child, so that this process can still fork ranks.
bool has_device() {
  const pid_t child = fork();
  if (child == 0) _exit(qr::test::open_platform(qr::test::backend_under_test(), 0) ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

}  // namespace

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  return has_device() ? RUN_ALL_TESTS() : qr::test::kSkipped;
}
