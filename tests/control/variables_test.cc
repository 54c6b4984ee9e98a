// The QREDUCE_* variables, as people really set them.
#include <cmath>

#include "tests/control/fixture.h"
#include "tests/support/setting.h"

namespace qr::test {
namespace {

using Variables = DaemonTest;

TEST_F(Variables, ASwitchTakesTheUsualWords) {
  for (const auto& [word, is_on] : {std::pair{"true", true},
                                    {"ON", true},
                                    {"Yes", true},
                                    {"1", true},
                                    {"False", false},
                                    {"off", false},
                                    {"", false}}) {
    const ScopedVariable saturate("QREDUCE_SATURATE", word);
    float value = INFINITY;
    qreduce::Communicator("g", 0, 1, options()).all_reduce(&value, &value, 1, QR_F32);
    EXPECT_EQ(std::isfinite(value), is_on) << word;
  }
  const ScopedVariable order("QREDUCE_ORDER_GRAPHS", "2");
  EXPECT_THAT(outcome([&] { join_all("g", 1, options()); }),
              FailsWith(QR_INVALID_ARGUMENT, "QREDUCE_ORDER_GRAPHS", "0, 1, false, true"));
}

TEST_F(Variables, ATimeoutOfZeroIsNoDeadline) {
  qr_comm_options unset = options();
  unset.timeout_ms = 0;
  const ScopedVariable timeout("QREDUCE_TIMEOUT_MS", "0");
  EXPECT_EQ(join_all("g", 2, unset)[0].info().timeout_ms, UINT32_MAX);
}

}  // namespace
}  // namespace qr::test
