// Seeded nonsense for a real daemon. QREDUCE_FUZZ_ROUNDS and QREDUCE_FUZZ_SEED give a longer run.
#include <random>

#include "daemon/cli/control_client.h"
#include "proto/base/doorbell.h"
#include "tests/control/fixture.h"
#include "tests/control/raw_rank.h"
#include "tests/support/setting.h"

namespace qr::test {
namespace {

using namespace std::chrono_literals;
using Stub = cli::ControlClient::Stub;

class Fuzz : public DaemonTest {
 protected:
  void SetUp() override {
    start_daemon("[quota]\nmemory_mib = 256");
    qr_comm_options by_daemon = options();
    by_daemon.executor = QR_EXECUTOR_DAEMON;
    bystander_ = join_all("bystander", 1, by_daemon);
  }

  // The daemon must still serve another group, describe all, and end up holding that one alone.
  void run(const std::function<void(const std::string& group)>& round) {
    const auto client = must(cli::ControlClient::connect(folder()));
    for (uint64_t number = 0; number < setting("QREDUCE_FUZZ_ROUNDS", 400); ++number) {
      round("fuzz-" + std::to_string(number));
      uint64_t sum = 0;
      bystander_[0].all_reduce(&number, &sum, 1, QR_I64);
      ASSERT_EQ(sum, number);
    }
    const auto deadline = Clock::now() + 10s;
    while (must(client.call(&Stub::GetStatus)).groups() != 1) ASSERT_LT(Clock::now(), deadline);
  }

  uint64_t below(uint64_t end) { return random_() % end; }

  // Small, or near a power of two, or anything.
  uint64_t any_number() {
    return std::array{below(8), below(5000), (uint64_t{1} << below(64)) + below(3) - 1,
                      random_()}[below(4)];
  }

  template <class T>
  T mutated(T value, size_t among_bytes = sizeof(T)) {
    for (uint64_t left = below(4); left > 0; --left) {
      const uint64_t number = any_number();
      const size_t at = below(among_bytes);
      std::memcpy(reinterpret_cast<char*>(&value) + at, &number,
                  std::min(size_t{1} << below(4), sizeof value - at));
    }
    return value;
  }

  WorkRequest any_request() {
    Call call{static_cast<Collective>(below(7)), static_cast<Dtype>(below(below(8) + 1)),
              static_cast<Op>(below(below(5) + 1))};
    call.codec = below(3) == 0 ? static_cast<Codec>(below(8)) : Codec::kExact;
    call.count = any_number();
    call.in_buffer = call.out_buffer = static_cast<BufferId>(below(2));
    const WorkRequest request{sign(call), 1, below(2) * any_number(), below(2) * any_number(),
                              call.count};
    return below(2) == 0 ? request : mutated(request);
  }

 private:
  std::mt19937_64 random_{setting("QREDUCE_FUZZ_SEED", 2026)};
  Ranks bystander_;
};

TEST_F(Fuzz, AttachMessagesHarmOnlyTheirOwnGroup) {
  run([&](const std::string& group) {
    RawRank rank(folder());
    rank.send(mutated(RawRank::lone_join(group), below(2) == 0 ? sizeof(Join) : 40));
    rank.receive(2ms);
    for (const RequestKind kind :
         {RequestKind::kStage, RequestKind::kAgree, RequestKind::kBounce, RequestKind::kStart,
          RequestKind::kAllocate, RequestKind::kFree}) {
      const Request request{below(8) == 0 ? static_cast<RequestKind>(below(10)) : kind,
                            {},
                            {},
                            below(2) * any_number()};
      const Request sent = below(4) == 0 ? mutated(request, 16) : request;
      send_bytes(rank.socket(),
                 std::as_bytes(std::span(&sent, 1))
                     .first(below(16) == 0 ? below(sizeof sent) : sizeof sent),
                 {});
      if (below(8) != 0) rank.receive(2ms);
    }
  });
}

TEST_F(Fuzz, RequestsHarmOnlyTheirOwnGroup) {
  uint64_t served = 0;
  run([&](const std::string& group) {
    RawRank rank(folder());
    GroupPage& page = rank.start(group, 64 * kKiB);
    RankPage& own = page.rank(0);
    for (uint64_t ticket = 1; load_acquire(own.done) < kReleased; ++ticket) {
      own.requests[(ticket - 1) % kRequestSlots] = any_request();
      store_release(own.posted, ticket);
      store_release(own.ready, ticket);
      ring_doorbell(page.daemon_doorbell);
      // The daemon may be reading it.
      own.requests[(ticket - 1) % kRequestSlots].in_offset ^= below(4) == 0 ? any_number() : 0;
      for (const auto deadline = Clock::now() + 10s; load_acquire(own.done) < ticket;
           std::this_thread::yield()) {
        ASSERT_LT(Clock::now(), deadline);
      }
      served += load_acquire(own.done) == ticket ? 1 : 0;
    }
  });
  EXPECT_GT(served, 50U) << "too few requests were valid to reach the kernels";
}

TEST_F(Fuzz, AnOverwrittenPageHarmsOnlyItsOwnGroup) {
  const auto client = must(cli::ControlClient::connect(folder()));
  run([&](const std::string& group) {
    RawRank rank(folder());
    GroupPage& page = rank.start(group, 1);
    auto* const words = reinterpret_cast<uint64_t*>(&page);
    const uint64_t sparseness = 1 + below(40);
    for (size_t i = 0; i < 4096 / sizeof *words; ++i) {
      if (below(sparseness) == 0) words[i] = any_number();
    }
    ring_doorbell(page.daemon_doorbell);
    const auto listed = must(client.call(&Stub::ListGroups));
    cli::api::GetGroupRequest request;
    request.set_id(listed.groups().rbegin()->id());
    EXPECT_EQ(must(client.call(&Stub::GetGroup, request)).name(), group);
  });
}

}  // namespace
}  // namespace qr::test
