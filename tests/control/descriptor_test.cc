// Clients that send descriptors whose closing blocks.

#include <netinet/in.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "daemon/cli/control_client.h"
#include "tests/control/fixture.h"
#include "tests/control/raw_rank.h"

namespace qr::test {
namespace {

using namespace std::chrono_literals;
using cli::ControlClient;

class SlowDescriptors : public DaemonTest {
 protected:
  // Each of `count` new connections sends two. The daemon is frozen until it alone holds them.
  std::vector<Fd> send_to(const char* socket_name, int type, int count) {
    const auto daemon = static_cast<pid_t>(must(status()).pid());
    kill(daemon, SIGSTOP);
    siginfo_t stopped{};
    waitid(P_PID, daemon, &stopped, WSTOPPED);
    std::vector<Fd> connections(count);
    for (Fd& connection : connections) {
      connection = must(connect_to(folder() / socket_name, type, 10s));
      for (int message = 0; message < 2; ++message)
        EXPECT_TRUE(send_message(connection, Join{}, std::array{lingering_socket().get()}));
    }
    kill(daemon, SIGCONT);
    return connections;
  }

  Result<cli::api::DaemonStatus> status() const {
    return QR_TRY(ControlClient::connect(folder())).call(&ControlClient::Stub::GetStatus);
  }

  // The quota comes back a moment after the connections have ended.
  static bool soon(const std::function<bool()>& holds) {
    const auto end = std::chrono::steady_clock::now() + 10s;
    while (!holds()) {
      if (std::chrono::steady_clock::now() > end) return false;
      std::this_thread::sleep_for(10ms);
    }
    return true;
  }

  // Its peer, a listener of this test, never reads what it has yet to send.
  Fd lingering_socket() {
    const Fd& peer = peers_.emplace_back(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
    auto* const name = reinterpret_cast<sockaddr*>(&address);
    socklen_t length = sizeof address;
    Fd slow(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const int buffer_bytes = 1;
    const linger long_time{1, 100};
    EXPECT_TRUE(
        setsockopt(peer.get(), SOL_SOCKET, SO_RCVBUF, &buffer_bytes, sizeof buffer_bytes) == 0 &&
        bind(peer.get(), name, length) == 0 && listen(peer.get(), 1) == 0 &&
        getsockname(peer.get(), name, &length) == 0 && connect(slow.get(), name, length) == 0 &&
        setsockopt(slow.get(), SOL_SOCKET, SO_LINGER, &long_time, sizeof long_time) == 0);
    const std::vector<char> bytes(32 * kKiB);
    EXPECT_GT(send(slow.get(), bytes.data(), bytes.size(), MSG_DONTWAIT), 0);
    return slow;
  }

 private:
  std::vector<Fd> peers_;
};

TEST_F(SlowDescriptors, DoNotHoldUpJoinsFromWithinTheQuotaOrPastIt) {
  start_daemon("[quota]\nconnections = 2");
  const Ranks running = join_all("running", 1, options());
  const std::vector<Fd> connections = send_to(kAttachSocketName, SOCK_SEQPACKET, 8);
  for (const Fd& connection : connections) {
    ASSERT_EQ(wait_readable(std::array{connection.get()}, 10s), 0);
    EXPECT_NE(must(receive_packet(connection)).as<Reply>().status, Status::kOk);
  }
  EXPECT_TRUE(soon([&] { return outcome([&] { join_all("next", 1, options()); }) == "QR_OK"; }));
}

TEST_F(SlowDescriptors, InARegistrationComeBackAndHoldUpNoOtherGroup) {
  start_daemon("");
  // The daemon sees no such GPU, and so needs none for this group.
  Join join = RawRank::lone_join("registering");
  join.options = {BackendKind::kCuda, Executor::kInline, {}, {}, Codec::kExact};
  join.device.multiprocessors = join.device.resident_blocks = 1;
  RawRank rank(folder());
  rank.send(join);
  ASSERT_EQ(rank.receive().status, Status::kOk);
  const Request request{RequestKind::kRegister};
  const auto answer_with = [&](std::span<const int> fds) {
    EXPECT_TRUE(send_message(rank.socket(), request, fds));
    return rank.receive().status;
  };
  const Fd slow = lingering_socket();
  EXPECT_EQ(answer_with(std::array{slow.get()}), Status::kInvalidArgument) << "before the start";
  rank.request(RequestKind::kStage);
  rank.request(RequestKind::kStart);
  EXPECT_EQ(answer_with({}), Status::kInvalidArgument);
  EXPECT_EQ(answer_with(std::array{slow.get()}), Status::kOk);
  EXPECT_EQ(rank.last().fds.size(), 1U);
  EXPECT_EQ(outcome([&] { join_all("next", 1, options()); }), "QR_OK");
  // Whoever closes it last must not wait.
  const linger at_once{};
  setsockopt(slow.get(), SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
}

TEST_F(SlowDescriptors, DoNotHoldUpTheControlSocket) {
  start_daemon("[quota]\nconnections = 4");
  send_to(kControlSocketName, SOCK_STREAM, 40);
  EXPECT_TRUE(soon([&] { return static_cast<bool>(status()); }));
}

}  // namespace
}  // namespace qr::test
