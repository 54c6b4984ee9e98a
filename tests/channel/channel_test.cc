// What the collectives do not ask of a channel: two ranks of a larger group by themselves, a count
// that only the device knows, and large blocks.
#include <gtest/gtest.h>

#include "tests/channel/transfer.h"
#include "tests/support/backend.h"
#include "tests/support/bench.h"

namespace qr::test {
namespace {

constexpr int kWorld = 3;
constexpr uint32_t kSender = 2;
constexpr uint32_t kReceiver = 0;
constexpr uint32_t kMostAtoms = 9000;

class Channel : public testing::Test {
 protected:
  struct End {
    Memory state;
    Memory data;
    Memory atoms;
    std::shared_ptr<void> stream;
    Transfer transfer;
  };

  Channel() {
    for (Memory& part : staging_) part = zeroed_on_host(sizeof(Mailbox) + 2 * kTransferSlotBytes);
  }

  Memory zeroed_on_host(size_t size_bytes) {
    Memory memory = platform_->allocate_pinned(size_bytes);
    std::fill_n(memory.get(), size_bytes, std::byte{});
    return memory;
  }

  GroupPage& page() const { return *reinterpret_cast<GroupPage*>(page_.get()); }

  End make_end(uint32_t rank, uint32_t peer, uint64_t timeout_ms = 10'000) {
    End end{platform_->upload(Array(QR_U8, sizeof(gpu::RankState) + sizeof(gpu::BlockState))),
            platform_->allocate(size_t{kMostAtoms} * 16),
            platform_->upload(Array(QR_I32, 1)),
            platform_->make_stream(),
            {}};
    gpu::GroupView group{};
    group.ranks = rank;
    group.world = kWorld;
    group.state = reinterpret_cast<gpu::RankState*>(end.state.get());
    group.layout.ring_offset = sizeof(Mailbox);
    std::ranges::transform(staging_, group.staging, &Memory::get);
    group.page = &page();
    group.ticks_per_us = 1000;
    group.timeout_ticks = timeout_ms * 1000 * group.ticks_per_us;
    end.transfer = {group, peer, rank == kSender, end.data.get(),
                    reinterpret_cast<uint32_t*>(end.atoms.get())};
    return end;
  }

  const Failure& failure_of_lone_receiver(uint64_t timeout_ms) {
    const End receiver = make_end(kReceiver, kSender, timeout_ms);
    launch_transfer(receiver.transfer, receiver.stream.get());
    platform_->synchronize();
    EXPECT_EQ(page().abort_flags.kernel[kReceiver], 1);
    return page().rank(kReceiver).kernel_failure;
  }

  const std::unique_ptr<Platform> platform_ = open_platform(backend_under_test(), 0);
  const Memory page_ = zeroed_on_host(group_page_bytes(kWorld));
  std::array<Memory, kWorld> staging_;
};

TEST_F(Channel, CarriesAsMuchAsTheSendersDeviceSaysWithNoPartForOtherRanks) {
  const End sender = make_end(kSender, kReceiver);
  const End receiver = make_end(kReceiver, kSender);
  for (const uint32_t atoms : {1U, kMostAtoms, 0U, 1024U, 1025U, kMostAtoms}) {
    const Array values = make_input(QR_I32, size_t{atoms} * 4, atoms, Kind::kAnyBits);
    Array count(QR_I32, 1);
    count.set(0, atoms);
    platform_->write(sender.data.get(), values);
    platform_->write(sender.atoms.get(), count);
    launch_transfer(receiver.transfer, receiver.stream.get());
    launch_transfer(sender.transfer, sender.stream.get());
    EXPECT_EQ(platform_->read(receiver.atoms.get(), QR_I32, 1).get(0), atoms);
    EXPECT_TRUE(platform_->read(receiver.data.get(), QR_I32, values.count()) == values) << atoms;
  }
}

TEST_F(Channel, AWaitNamesAPeerThatHasLeft) {
  page().abort_flags.left[kSender] = 1;
  const Failure& failure = failure_of_lone_receiver(10'000);
  EXPECT_EQ(failure.status, Status::kPeerLost);
  EXPECT_EQ(failure.culprits, 1U << kSender);
}

TEST_F(Channel, AWaitEndsAtItsDeadlineAndBlamesNoBystander) {
  page().abort_flags.left[1] = 1;
  const Failure& failure = failure_of_lone_receiver(50);
  EXPECT_EQ(failure.status, Status::kTimeout);
  EXPECT_EQ(failure.culprits, 1U << kSender);
}

}  // namespace
}  // namespace qr::test
