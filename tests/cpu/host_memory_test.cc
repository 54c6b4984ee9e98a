// qr_host_alloc, and calls that copy straight from a peer's memory.
#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <fstream>
#include <span>

#include "tests/cpu/fixture.h"
#include "tests/cpu/random_calls.h"
#include "tests/support/setting.h"

namespace qr::test {
namespace {

QR_CPU_SUITE(HostHeap);

std::span<int> ints_of(const qreduce::HostMemory& memory, size_t count) {
  return {static_cast<int*>(memory.get()), count};
}

int mappings() {
  std::ifstream maps("/proc/self/maps");
  return static_cast<int>(std::count(std::istreambuf_iterator(maps), {}, '\n'));
}

void drop_capabilities() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> none{};
  EXPECT_EQ(syscall(SYS_capset, &header, none.data()), 0);
}

TEST_P(HostHeap, GivesZeroedPagesAndRefusesWhatItCannot) {
  Job(1, options(), [](Rank&) {
    for (int round = 0; round < 3; ++round) {
      const qreduce::HostMemory memory = qreduce::allocate_host(10'000);
      EXPECT_EQ(reinterpret_cast<uintptr_t>(memory.get()) % 4096, 0U);
      EXPECT_EQ(std::ranges::count(ints_of(memory, 2500), 0), 2500);
      std::ranges::fill(ints_of(memory, 2500), 7);
      EXPECT_THAT(outcome(qr_host_free(&ints_of(memory, 2)[1])), FailsWith(QR_INVALID_ARGUMENT));
    }
    EXPECT_THAT(outcome([] { qreduce::allocate_host(SIZE_MAX); }), testing::Ne("QR_OK"));
    EXPECT_THAT(outcome([] { qreduce::allocate_host(size_t{1} << 45); }),
                FailsWith(QR_OUT_OF_MEMORY));
    std::vector<qreduce::HostMemory> all(4096);
    for (qreduce::HostMemory& memory : all) memory = qreduce::allocate_host(1);
    EXPECT_THAT(outcome([] { qreduce::allocate_host(1); }), FailsWith(QR_OUT_OF_MEMORY, "4096"));
  });
}

TEST_P(HostHeap, AForkedChildThatFreesAndAllocatesLeavesItsParentsAlone) {
  Job(1, options(), [](Rank&) {
    qreduce::HostMemory before = qreduce::allocate_host(4000);
    std::ranges::fill(ints_of(before, 1000), 7);
    EXPECT_EQ(in_child([&] {
                before.reset();
                before = qreduce::allocate_host(4000);
                std::ranges::fill(ints_of(before, 1000), 8);
              }),
              0);
    EXPECT_EQ(std::ranges::count(ints_of(before, 1000), 7), 1000);
    EXPECT_EQ(std::ranges::count(ints_of(qreduce::allocate_host(4000), 1000), 0), 1000);
  });
}

TEST_P(HostHeap, PeersMapItOnlyIfAllAllowAndKeepFewMappings) {
  constexpr size_t kCount = 300'000;
  for (const int allowing : {1, 2}) {
    Job(2, options(), [&](Rank& me) {
      me.options().single_copy = me.rank() < allowing;
      const qreduce::Communicator comm = me.join();
      const int before = mappings();
      for (int round = 0; round < 100; ++round) {
        const qreduce::HostMemory memory = qreduce::allocate_host(kCount * sizeof(int));
        std::ranges::fill(ints_of(memory, kCount), round + me.rank());
        comm.all_reduce(memory.get(), memory.get(), kCount, QR_I32);
        EXPECT_EQ(std::ranges::count(ints_of(memory, kCount), 2 * round + 1), kCount);
      }
      const int added = mappings() - before;
      EXPECT_EQ(added > 20, allowing == 2) << added;
      EXPECT_LT(added, 50);
    });
  }
}

TEST_P(HostHeap, WhereTheKernelForbidsAPeersMemoryCallsAreStagedWithOneWarning) {
  Job(2, options(), [](Rank& me) {
    const ScopedVariable allowed("QREDUCE_SINGLE_COPY", "1");
    // Only CAP_SYS_PTRACE opens a process that is not dumpable, so root gives that up.
    drop_capabilities();
    prctl(PR_SET_DUMPABLE, 0);
    testing::internal::CaptureStderr();
    const qreduce::Communicator comm = me.join();
    const std::string said = testing::internal::GetCapturedStderr();
    if (me.rank() == 0) EXPECT_THAT(said, testing::HasSubstr("copying through staging"));
    make_random_calls(comm, 1, 100, kMiB);
  });
}

}  // namespace
}  // namespace qr::test
