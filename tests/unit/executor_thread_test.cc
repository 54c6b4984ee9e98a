#include "daemon/executor/executor_thread.h"

#include <gtest/gtest.h>

#include "client/tools/must.h"
#include "daemon/planning/planner.h"

namespace qr::daemon {
namespace {

using client::must;
using namespace std::chrono_literals;

constexpr int kWorld = 2;

class ScriptedKernels : public DaemonExecutor {
 public:
  explicit ScriptedKernels(std::function<void()> script) : script_(std::move(script)) {}
  Result<> run(const GroupTask&) override {
    script_();
    return Ok{};
  }

 private:
  std::function<void()> script_;
};

class OneRequest : public testing::Test {
 protected:
  // Rank 1's count of finished requests, after `meanwhile` has run in place of the kernels.
  uint64_t count_done(const std::function<void()>& meanwhile) {
    const Call call{.dtype = Dtype::kF32, .count = 8};
    GroupPage& page = rank0.page();
    for (int rank = 0; rank < kWorld; ++rank) {
      page.rank(rank).requests[0] = {sign(call), 1, 0, 0, call.count};
      page.rank(rank).posted = page.rank(rank).ready = 1;
    }
    const std::vector<Mapping> bounce(kWorld, must(create_host_memory(1, page_bytes())).mapping);
    FairShare shares;
    std::promise<void> ran;
    {
      const ExecutorThread thread(plan(), control, std::make_unique<ScriptedKernels>([&] {
                                    meanwhile();
                                    ran.set_value();
                                  }),
                                  {nullptr, bounce, page_bytes()}, {}, shares, {});
      EXPECT_EQ(ran.get_future().wait_for(10s), std::future_status::ready);
    }
    return page.rank(1).done & ~kReleased;
  }

  Plan plan() const {
    Join join{};
    join.preamble.oldest = join.preamble.newest = kNewestVersion;
    join.options = {.backend = BackendKind::kCpu, .executor = Executor::kDaemon};
    return must(Planner().settle(std::vector(kWorld, join), {}, LinkKind::kAuto, control));
  }

  const Mapping memory = must(create_host_memory(1, group_page_bytes(kWorld))).mapping;
  const std::shared_ptr<ControlBlock> control =
      std::make_shared<ControlBlock>(memory, kWorld, kDaemonRank, 10s);
  ControlBlock rank0{memory, kWorld, 0, 10s};
};

TEST_F(OneRequest, IsDoneOnceItsKernelsHaveRun) {
  EXPECT_EQ(count_done([] {}), 1U);
}

// Rank 0 may then have changed its input under the kernels.
TEST_F(OneRequest, IsNotDoneIfTheGroupFailsWhileTheyRun) {
  EXPECT_EQ(count_done([this] { rank0.abort(); }), 0U);
}

}  // namespace
}  // namespace qr::daemon
