// The caller's own memory as a group buffer.
#include <mpi.h>

#include "client/tools/bench/reference/fused.h"
#include "tests/support/outcome.h"
#include "tests/system/stage.h"

namespace qr::test {
namespace {

QR_SYSTEM_SUITE(Registration);

constexpr size_t kCount = 300'000;
constexpr size_t kBytes = 4 * kCount;

bool can_share(const qreduce::Communicator& comm) {
  const qr_comm_info info = comm.info();
  return info.backend == QR_BACKEND_CUDA && info.executor == QR_EXECUTOR_INLINE &&
         info.link == QR_LINK_PEER;
}

void expect_sum(const qreduce::Communicator& comm, std::byte* in, std::byte* out, uint64_t seed) {
  const auto inputs = inputs_of_all(QR_F32, kCount, seed);
  shared_platform()->write(in, inputs[mpi_rank()]);
  comm.all_reduce(in, out, kCount, QR_F32);
  EXPECT_TRUE(shared_platform()->read(out, QR_F32, kCount) == exact_all_reduce(inputs, QR_SUM));
  EXPECT_EQ(outcome(comm.status()), "QR_OK");
}

TEST_P(Registration, RanksMayRegisterAnyPartOfAnAllocation) {
  const qreduce::Communicator comm = join();
  const size_t skew = size_t{4112} * mpi_rank();
  const Memory memory = platform().allocate(3 * kBytes + 3 * skew);
  std::byte* const start = memory.get() + skew;
  for (const int round : {0, 1}) {
    EXPECT_EQ(comm.register_memory(start, 2 * kBytes + skew), can_share(comm));
    expect_sum(comm, start, start + kBytes + skew, 3 * round);
    expect_sum(comm, start + skew, start + skew, 3 * round + 1);
    // It runs past the registered part.
    expect_sum(comm, start, start + kBytes + skew + 16, 3 * round + 2);
    comm.deregister_memory(start);
  }
  expect_sum(comm, start, start, 6);
}

TEST_P(Registration, AGatherMayGoFromRegisteredMemoryToAnAllocatedBuffer) {
  const qreduce::Communicator comm = join();
  const auto inputs = inputs_of_all(QR_I32, kCount, 0, Kind::kAnyBits);
  const Memory in = platform().upload(inputs[mpi_rank()]);
  const qreduce::Buffer out = comm.allocate(kBytes * mpi_world());
  comm.register_memory(in.get(), kBytes);
  comm.all_gather(in.get(), out.data(), kCount, QR_I32);
  EXPECT_TRUE(platform().read(out.data(), QR_I32, kCount * mpi_world()) == joined(inputs));
  comm.deregister_memory(in.get());
}

TEST_P(Registration, SharesMayBeScatteredAndGatheredWithinOneBuffer) {
  const qreduce::Communicator comm = join();
  const size_t world = mpi_world();
  const Memory memory = platform().allocate((world + 1) * kBytes);
  const qreduce::Buffer buffer = comm.allocate((world + 1) * kBytes);
  for (std::byte* const whole : {memory.get(), buffer.data<std::byte>()}) {
    comm.register_memory(whole, (world + 1) * kBytes);
    for (const size_t share : {world, static_cast<size_t>(mpi_rank())}) {
      const auto inputs = inputs_of_all(QR_F32, world * kCount, share / world);
      platform().write(whole, inputs[mpi_rank()]);
      comm.reduce_scatter(whole, whole + share * kBytes, kCount, QR_F32);
      comm.all_gather(whole + share * kBytes, whole, kCount, QR_F32);
      EXPECT_TRUE(platform().read(whole, QR_F32, world * kCount) ==
                  exact_all_reduce(inputs, QR_SUM));
    }
  }
  EXPECT_EQ(outcome(comm.status()), "QR_OK");
  comm.deregister_memory(memory.get());
}

// Over PCIe, and where the memory is not shared, such a call is staged and so is safe.
TEST_P(Registration, AGatherOntoItsOwnInputIsRightOrRefused) {
  const qreduce::Communicator comm = join();
  const size_t world = mpi_world();
  const auto inputs = inputs_of_all(QR_I32, kCount, 0, Kind::kAnyBits);
  const Memory memory = platform().allocate(world * kBytes);
  comm.register_memory(memory.get(), world * kBytes);
  platform().write(memory.get(), inputs[mpi_rank()]);
  const std::string own =
      outcome([&] { comm.all_gather(memory.get(), memory.get(), kCount, QR_I32); });
  int is_refused = own != "QR_OK" ? 1 : 0;
  MPI_Allreduce(MPI_IN_PLACE, &is_refused, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
  if (is_refused == 0) {
    EXPECT_TRUE(platform().read(memory.get(), QR_I32, world * kCount) == joined(inputs));
  } else if (mpi_rank() != 0) {
    EXPECT_TRUE(can_share(comm));
    EXPECT_THAT(own, FailsWith(QR_INVALID_ARGUMENT, "this rank's share"));
    comm.abort();
  }
  comm.deregister_memory(memory.get());
}

// Rank 1 leaves the copy engines off, and in the last rounds the ranks' inputs lie differently.
TEST_P(Registration, CopyEnginesGatherWhereverThePeersInputsLie) {
  const qreduce::Communicator comm = join({.copy_engines = mpi_rank() != 1 ? 1U : 0U});
  const size_t world = mpi_world();
  const qreduce::Buffer buffer = comm.allocate((world + 2) * kBytes);
  auto* const whole = buffer.data<std::byte>();
  comm.register_memory(whole, buffer.size_bytes());
  const size_t own_share = mpi_rank() * kBytes;
  const size_t apart = world * kBytes;
  uint64_t seed = 0;
  for (const size_t offset :
       {own_share, apart, apart + size_t{16} * mpi_rank(), mpi_rank() == 0 ? apart : own_share}) {
    const auto inputs = inputs_of_all(QR_I32, kCount, ++seed, Kind::kAnyBits);
    platform().write(whole + offset, inputs[mpi_rank()]);
    comm.all_gather(whole + offset, whole, kCount, QR_I32);
    EXPECT_TRUE(platform().read(whole, QR_I32, world * kCount) == joined(inputs)) << seed;
  }
  EXPECT_EQ(outcome(comm.status()), "QR_OK");
}

TEST_P(Registration, IfOneRanksMemoryCannotBeSharedAllStageTheirs) {
  const qreduce::Communicator comm = join();
  const bool is_last = mpi_rank() == mpi_world() - 1;
  const Memory memory = is_last ? platform().allocate_pinned(kBytes) : platform().allocate(kBytes);
  EXPECT_FALSE(comm.register_memory(memory.get(), kBytes));
  expect_sum(comm, memory.get(), memory.get(), 0);
  comm.deregister_memory(memory.get());
}

TEST_P(Registration, OneRanksBadArgumentIsAnErrorOnAllAndTheGroupGoesOn) {
  const qreduce::Communicator comm = join();
  const Memory memory = platform().allocate(2 * kBytes);
  std::byte* const start = memory.get();
  const bool is_last = mpi_rank() == mpi_world() - 1;
  const auto registered = [&](void* at, size_t bytes) {
    return outcome([&] { comm.register_memory(at, bytes); });
  };
  EXPECT_THAT(registered(is_last ? nullptr : start, kBytes),
              FailsWith(QR_INVALID_ARGUMENT, "cannot register"));
  EXPECT_THAT(registered(start, is_last ? 0 : kBytes), FailsWith(QR_INVALID_ARGUMENT, "0 bytes"));
  EXPECT_EQ(registered(start, kBytes), "QR_OK");
  EXPECT_THAT(registered(start + kBytes - (is_last ? 1 : 0), 16),
              FailsWith(QR_INVALID_ARGUMENT, "overlap"));
  EXPECT_THAT(outcome(qr_buffer_free(comm.get(), start)),
              FailsWith(QR_INVALID_ARGUMENT, "not a buffer"));
  EXPECT_THAT(outcome(qr_buffer_deregister(comm.get(), start + 16)),
              FailsWith(QR_INVALID_ARGUMENT, "registered"));
  expect_sum(comm, start, start, 0);
  comm.deregister_memory(start);
}

TEST_P(Registration, RanksMustPassTheSameRegisteredMemory) {
  const qreduce::Communicator comm = join();
  if (!can_share(comm) || mpi_world() == 1) GTEST_SKIP() << "the memory is staged";
  const Memory memory = platform().allocate(2 * kBytes);
  comm.register_memory(memory.get(), kBytes);
  std::byte* const own = memory.get() + (mpi_rank() == 0 ? 0 : kBytes);
  comm.all_reduce(own, own, kCount, QR_F32);
  platform().synchronize();
  EXPECT_EQ(comm.status(), QR_MISMATCH);
  comm.deregister_memory(memory.get());
}

// A new allocation often gets the old one's address.
TEST_P(Registration, ACallOnMemoryThatWasFreedWhileRegisteredIsRefused) {
  const qreduce::Communicator comm = join();
  if (!can_share(comm)) GTEST_SKIP() << "the memory is staged";
  Memory memory = platform().allocate(8 * kBytes);
  std::byte* const start = memory.get();
  comm.register_memory(start, kBytes);
  memory.reset();
  memory = platform().allocate(8 * kBytes);
  EXPECT_THAT(outcome([&] { comm.all_reduce(start, start, kCount, QR_F32); }),
              FailsWith(QR_INVALID_ARGUMENT, "freed while it was registered"));
  comm.deregister_memory(start);
  expect_sum(comm, memory.get(), memory.get(), 0);
}

}  // namespace
}  // namespace qr::test
