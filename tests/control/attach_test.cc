#include <sys/mman.h>
#include <sys/socket.h>

#include "proto/base/socket.h"
#include "proto/base/text_field.h"
#include "proto/wire/attach.h"
#include "tests/control/fixture.h"
#include "tests/control/raw_rank.h"

namespace qr::test {
namespace {

using namespace std::chrono_literals;

class Joining : public DaemonTest {
 protected:
  static std::string join(const std::string& group, int rank, int world, qr_comm_options options) {
    return outcome([&] { qreduce::Communicator(group, rank, world, options); });
  }

  // Returns once the daemon has seated one of two rivals, by refusing the other.
  RawRank seat_in_a_group_of_two(int rank, Arrival arrival) const {
    Join join = RawRank::lone_join("g");
    write_text(join.job, "job");
    join.rank = rank;
    join.world = 2;
    join.arrival = arrival;
    std::array rivals{RawRank(folder()), RawRank(folder())};
    for (const RawRank& rival : rivals) rival.send(join);
    const int refused =
        wait_readable(std::array{rivals[0].socket().get(), rivals[1].socket().get()}, 10s);
    EXPECT_THAT(read_text(rivals.at(refused).receive().text), testing::HasSubstr("is taken"));
    RawRank& seated = rivals.at(1 - refused);
    EXPECT_EQ(wait_readable(std::array{seated.socket().get()}, 0s), -1) << "both were refused";
    return std::move(seated);
  }

  template <class Message>
  Reply answer_to(const Message& message) const {
    const Result<Fd> socket = connect_to(folder() / kAttachSocketName, SOCK_SEQPACKET, 5s);
    send_message(*socket, message);
    wait_readable(std::array{socket->get()}, 5s);
    const Result<Packet> packet = receive_packet(*socket);
    return packet ? packet->as<Reply>() : Reply{};
  }
};

TEST_F(Joining, AMissingDaemonGetsAdvice) {
  qr_comm_options elsewhere = options();
  const std::string empty = folder() / "empty";
  elsewhere.runtime_dir = empty.c_str();
  EXPECT_THAT(join("g", 0, 1, elsewhere), FailsWith(QR_NO_DAEMON, empty, "qreduce run"));
}

TEST_F(Joining, InputPastALimitIsRefused) {
  EXPECT_EQ(join(std::string(128, 'n'), 0, 1, options()), "QR_OK");
  EXPECT_THAT(join(std::string(129, 'n'), 0, 1, options()), FailsWith(QR_INVALID_ARGUMENT, "128"));
  EXPECT_THAT(join("", 0, 1, options()), FailsWith(QR_INVALID_ARGUMENT, "name"));
  EXPECT_THAT(join("g", 0, 65, options()), FailsWith(QR_INVALID_ARGUMENT, "world is 65"));
  EXPECT_THAT(join("g", 2, 2, options()), FailsWith(QR_INVALID_ARGUMENT, "rank is 2"));
  EXPECT_THAT(join("g", -1, 2, options()), FailsWith(QR_INVALID_ARGUMENT, "rank is -1"));
  EXPECT_THAT(outcome(qr_comm_status(nullptr)), FailsWith(QR_INVALID_ARGUMENT, "NULL"));
}

// GPU memory looks like this to the CPU.
TEST_F(Joining, ACpuGroupRefusesMemoryThatItCannotRead) {
  const qreduce::Communicator comm("g", 0, 1, options());
  void* const memory = mmap(nullptr, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  EXPECT_THAT(outcome([&] { comm.all_reduce(memory, memory, 8, QR_F32); }),
              FailsWith(QR_INVALID_ARGUMENT, "on the CPU", "QREDUCE_BACKEND"));
  munmap(memory, 4096);
}

TEST_F(Joining, TheLargestCpuGroupSums) {
  const Ranks ranks = join_all("g", 64, options());
  std::vector<std::future<bool>> calls(ranks.size());
  for (int rank = 0; rank < 64; ++rank) {
    calls[rank] = std::async(std::launch::async, [&, rank] {
      std::vector<int32_t> values(300'001, rank);
      ranks[rank].all_reduce(values.data(), values.data(), values.size(), QR_I32);
      return values == std::vector<int32_t>(values.size(), 63 * 64 / 2);
    });
  }
  for (auto& call : calls) EXPECT_TRUE(call.get());
}

// NOLINTBEGIN(concurrency-mt-unsafe)
TEST_F(Joining, VariablesIgnoreCaseAndYieldToOptions) {
  setenv("QREDUCE_EXECUTOR", "DaEmOn", 1);
  EXPECT_EQ(qreduce::Communicator("g", 0, 1, options()).info().executor, QR_EXECUTOR_DAEMON);
  qr_comm_options named = options();
  named.executor = QR_EXECUTOR_INLINE;
  EXPECT_EQ(qreduce::Communicator("g", 0, 1, named).info().executor, QR_EXECUTOR_INLINE);
  setenv("QREDUCE_EXECUTOR", "fast", 1);
  EXPECT_THAT(join("g", 0, 1, options()),
              FailsWith(QR_INVALID_ARGUMENT, "QREDUCE_EXECUTOR", "auto, inline, daemon"));
  unsetenv("QREDUCE_EXECUTOR");
}
// NOLINTEND(concurrency-mt-unsafe)

TEST_F(Joining, TwoJobsNeverMeetAndOneRankJoinsOnce) {
  const Ranks first = join_all("g", 2, options("first"));
  EXPECT_EQ(join_all("g", 3, options("second")).size(), 3U);
  EXPECT_THAT(join("g", 1, 2, options("first")), FailsWith(QR_INVALID_ARGUMENT, "is taken"));
  EXPECT_THAT(join("g", 2, 3, options("first")), FailsWith(QR_MISMATCH, "world of 2"));
  EXPECT_EQ(first[0].status(), QR_OK);
}

TEST_F(Joining, ARankThatGivesUpItsJoinMayJoinAgainAtOnce) {
  for (int i = 0; i < 300 && !HasFailure(); ++i) seat_in_a_group_of_two(0, Arrival::kNew);
}

TEST_F(Joining, AMemberThatIsLeftFromAnEarlierGrowthIsNoNewcomer) {
  const qreduce::Communicator survivor = qreduce::Communicator("g", 0, 1, options()).shrink();
  {
    const RawRank member = seat_in_a_group_of_two(0, Arrival::kHeir);
    EXPECT_EQ(survivor.newcomers(), 0U);
  }
  const RawRank newcomer = seat_in_a_group_of_two(1, Arrival::kNew);
  EXPECT_EQ(survivor.newcomers(), 0b10U);
}

TEST_F(Joining, TheDaemonRefusesAnUnknownVersionAndNamesBoth) {
  const Reply reply = answer_to(Preamble{kAttachMagic, 98, 99});
  EXPECT_EQ(reply.status, Status::kVersionMismatch);
  EXPECT_THAT(read_text(reply.text), testing::HasSubstr("98 to 99, the daemon 1 to"));
}

TEST_F(Joining, TheLibraryRefusesAnUnknownVersionAndNamesBoth) {
  const std::filesystem::path future = folder() / "future";
  std::filesystem::create_directory(future);
  const Result<Fd> listener = listen_on(future / kAttachSocketName, SOCK_SEQPACKET);
  const auto daemon = std::async(std::launch::async, [&] {
    wait_readable(std::array{listener->get()}, 5s);
    Fd connection(accept(listener->get(), nullptr, nullptr));
    send_message(connection, Preamble{kAttachMagic, 98, 99});
    return connection;
  });
  qr_comm_options elsewhere = options();
  elsewhere.runtime_dir = future.c_str();
  EXPECT_THAT(join("g", 0, 1, elsewhere), FailsWith(QR_VERSION_MISMATCH, "version 4", "98 to 99"));
}

TEST_F(Joining, AMalformedJoinLeavesTheDaemonServing) {
  EXPECT_EQ(answer_to(uint8_t{7}).status, Status::kInvalidArgument);
  EXPECT_EQ(answer_to(Join{}).status, Status::kInvalidArgument);
  EXPECT_EQ(join("g", 0, 1, options()), "QR_OK");
}

}  // namespace
}  // namespace qr::test
