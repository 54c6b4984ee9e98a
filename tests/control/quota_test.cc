#include <fcntl.h>

#include <thread>

#include "daemon/cli/control_client.h"
#include "tests/control/fixture.h"
#include "tests/control/raw_rank.h"

namespace qr::test {
namespace {

using namespace std::chrono_literals;
using cli::ControlClient;
using testing::HasSubstr;

class Quota : public DaemonTest {
 protected:
  // The daemon learns of a release a moment later.
  static std::string once_released(const std::function<void()>& attempt) {
    std::string last;
    for (int tries = 0; tries < 500 && (last = outcome(attempt)) != "QR_OK"; ++tries)
      std::this_thread::sleep_for(10ms);
    return last;
  }
};

TEST_F(Quota, OfMemoryRefusesABufferAndTheGroupGoesOn) {
  start_daemon("[quota]\nmemory_mib = 20");
  const qreduce::Communicator comm("g", 0, 1, options());
  qreduce::Buffer first = comm.allocate(10 * kMiB);
  EXPECT_THAT(outcome([&] { comm.allocate(10 * kMiB); }),
              FailsWith(QR_OUT_OF_MEMORY, "memory_mib = 20"));
  comm.barrier();
  first = {};
  EXPECT_EQ(comm.allocate(10 * kMiB).size_bytes(), 10 * kMiB);
}

TEST_F(Quota, OfBuffersCountsEvenEmptyOnes) {
  start_daemon("[quota]\nbuffers = 1");
  const qreduce::Communicator comm("g", 0, 1, options());
  const qreduce::Buffer first = comm.allocate(0);
  EXPECT_THAT(outcome([&] { comm.allocate(0); }), FailsWith(QR_DENIED, "buffers = 1"));
}

TEST_F(Quota, OfGroupsIsFreedWhenOneEnds) {
  start_daemon("[quota]\ngroups = 9\n[users." + std::to_string(getuid()) + "]\ngroups = 1");
  Ranks first = join_all("first", 2, options());
  EXPECT_THAT(outcome([&] { join_all("second", 2, options()); }),
              FailsWith(QR_DENIED, "groups = 1"));
  first.clear();
  EXPECT_EQ(once_released([&] { join_all("second", 1, options()); }), "QR_OK");
}

TEST_F(Quota, OfConnectionsHoldsOnEachSocketApart) {
  start_daemon("[quota]\nconnections = 3");
  const auto probe = [&] {
    const qr_comm_options where = options();
    qreduce::check(qr_daemon_probe(&where, nullptr));
  };
  std::this_thread::sleep_for(100ms);
  // One stalls before its join, and one has left descriptors unread.
  const Ranks ranks = join_all("g", 1, options());
  const RawRank silent(folder());
  std::optional<RawRank> deaf(folder());
  deaf->send(RawRank::lone_join("deaf"));
  deaf->send(Request{RequestKind::kStage});
  std::this_thread::sleep_for(100ms);
  EXPECT_THAT(outcome(probe), FailsWith(QR_DENIED, "connections = 3"));

  std::vector<ControlClient> clients;
  for (int i = 0; i < 4; ++i) {
    clients.push_back(must(ControlClient::connect(folder())));
    const auto status = clients.back().call(&ControlClient::Stub::GetStatus);
    EXPECT_THAT(status ? "served" : status.error().message,
                HasSubstr(i < 3 ? "served" : "connections = 3"));
  }
  deaf.reset();
  clients.clear();
  EXPECT_EQ(once_released(probe), "QR_OK");
  EXPECT_TRUE(must(ControlClient::connect(folder())).call(&ControlClient::Stub::GetStatus));
}

TEST_F(Quota, AMessagePastItsLimitIsRefusedWithThatLimit) {
  RawRank rank(folder());
  rank.send(std::array<char, 9000>{});
  EXPECT_THAT(read_text(rank.receive().text), HasSubstr("8192 bytes"));
  cli::api::CreateGroupRequest request;
  request.set_name(std::string(70'000, 'n'));
  const auto created =
      must(ControlClient::connect(folder())).call(&ControlClient::Stub::CreateGroup, request);
  EXPECT_THAT(created ? "" : created.error().message, HasSubstr("65536"));
}

TEST_F(Quota, AJoinMustBringARealPidfd) {
  RawRank rank(folder());
  const Fd other(open("/dev/null", O_RDONLY | O_CLOEXEC));
  send_message(rank.socket(), RawRank::lone_join("g"), std::array{other.get()});
  EXPECT_EQ(rank.receive().status, Status::kInvalidArgument);
}

}  // namespace
}  // namespace qr::test
