// qreduce-service-bench: how quickly the daemon serves, and what it costs. The ranks are processes.
#include <fmt/format.h>
#include <sys/mman.h>

#include <algorithm>

#include "daemon/cli/control_client.h"
#include "tests/fault/holdings.h"

namespace qr::test {
namespace {

using Milliseconds = std::chrono::duration<double, std::milli>;

// Numbers that ranks hand to the benchmark.
class Samples {
 public:
  void add(Milliseconds time) const { shared_->values.at(shared_->count++) = time.count(); }
  double percentile(double share) const {
    const std::span values(shared_->values.data(), shared_->count);
    std::ranges::sort(values);
    return values[static_cast<size_t>(share * static_cast<double>(values.size() - 1))];
  }

 private:
  struct Shared {
    std::atomic<size_t> count;
    std::array<double, 4096> values;
  };
  Shared* shared_ =
      new (mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0))
          Shared{};
};

double mebibytes(size_t bytes) { return static_cast<double>(bytes) / kMiB; }

class Service : public FaultTest {};
INSTANTIATE_TEST_SUITE_P(, Service, testing::Values(Way{}), testing::PrintToStringParamName());

TEST_P(Service, Join) {
  const Samples times;
  Job(8, options(), [&](Rank& me) {  // NOLINT(bugprone-unused-raii): it waits for its ranks
    const qreduce::Communicator in_step = me.join("in step");
    for (int round = 0; round < 100; ++round) {
      in_step.barrier();
      const auto start = Clock::now();
      const qreduce::Communicator comm = me.join(std::to_string(round));
      times.add(Clock::now() - start);
      EXPECT_EQ(me.reduce(comm, 8), "QR_OK");
    }
  });
  fmt::print("8 ranks join in {:.1f} ms; {:.1f} ms at the 99th percentile\n", times.percentile(0.5),
             times.percentile(0.99));
}

TEST_P(Service, ManyGroups) {
  const pid_t daemon = daemon_pid();
  Job(2, options(), [&](Rank& me) {
    std::vector<qreduce::Communicator> held;
    const size_t idle_bytes = Holdings(daemon).resident_bytes;
    Milliseconds joining{};
    for (const size_t groups : {50, 100, 200}) {
      const auto start = Clock::now();
      while (held.size() < groups) held.push_back(me.join(std::to_string(held.size())));
      joining += Clock::now() - start;
      if (me.rank() != 0) continue;
      fmt::print("{} groups of 2 join in {:.0f} ms, and add {:.1f} MiB to the daemon\n", groups,
                 joining.count(), mebibytes(Holdings(daemon).resident_bytes - idle_bytes));
    }
    for (const qreduce::Communicator& comm : held) EXPECT_EQ(me.reduce(comm, 8), "QR_OK");
  });
}

TEST_P(Service, Death) {
  const Samples times;
  for (int round = 0; round < 300; ++round) {
    Job job(4, options(), [&](Rank& me) {
      const qreduce::Communicator comm = me.join();
      me.get_ready();
      while (qr_barrier(comm.get(), nullptr) == QR_OK) {
      }
      times.add(me.since_event());
      EXPECT_EQ(comm.info().culprit, round % 4);
    });
    job.await_ready();
    job.kill(round % 4);
  }
  fmt::print("peers learn of a death in {:.1f} ms; {:.1f} ms at the 99th percentile\n",
             times.percentile(0.5), times.percentile(0.99));
}

// It comes last, since a process that has used gRPC must not fork ranks.
TEST_P(Service, Idle) {
  EXPECT_TRUE(cli::ControlClient::connect(options().runtime_dir)
                  ->call(&cli::ControlClient::Stub::GetStatus));
  std::this_thread::sleep_for(1s);
  const auto before = cpu_time(daemon_pid());
  std::this_thread::sleep_for(20s);
  fmt::print("an idle daemon uses {:.3f} % of a core and {:.1f} MiB\n",
             100 * Milliseconds(cpu_time(daemon_pid()) - before) / 20s,
             mebibytes(Holdings(daemon_pid()).resident_bytes));
}

}  // namespace
}  // namespace qr::test
