// Long runs of calls with no synchronization between them. The device compares each result.
#include <random>

#include "tests/support/bench.h"
#include "tests/support/outcome.h"
#include "tests/system/fixture.h"

namespace qr::test {
namespace {

using std::chrono::microseconds;

QR_SYSTEM_SUITE(Timing);

// Inputs and their sums, on the device. Each variant is the last one shifted, so that stale data
// is wrong data, and the reference needs to run only once.
class Variants {
 public:
  static constexpr int kCount = 7;

  explicit Variants(size_t size_bytes) {
    constexpr size_t kPeriod = 100'003;
    std::vector<Array> inputs;
    inputs.reserve(mpi_world());
    for (int rank = 0; rank < mpi_world(); ++rank)
      inputs.push_back(make_input(QR_BF16, kPeriod, rank));
    const auto repeated = [&](const Array& period) {
      Array values(QR_BF16, (size_bytes + kCount * kShiftBytes) / 2);
      for (size_t i = 0; i < values.count(); ++i)
        values.set_raw(i, period.raw<uint16_t>(i % kPeriod));
      return shared_platform()->upload(values);
    };
    in_ = repeated(inputs[mpi_rank()]);
    sum_ = repeated(exact_all_reduce(inputs, QR_SUM));
  }

  const std::byte* in(int call) const { return in_.get() + call % kCount * kShiftBytes; }
  const std::byte* sum(int call) const { return sum_.get() + call % kCount * kShiftBytes; }

 private:
  static constexpr size_t kShiftBytes = 256;
  Memory in_;
  Memory sum_;
};

// Copies a new input in, reduces it in place, and compares.
void step(const qreduce::Communicator& comm, const Variants& variants, int call, std::byte* memory,
          size_t size_bytes, Stream stream) {
  shared_platform()->copy(memory, variants.in(call), size_bytes, stream);
  comm.all_reduce(memory, memory, size_bytes / 2, QR_BF16, QR_SUM, QR_CODEC_EXACT, stream);
  shared_platform()->compare(memory, variants.sum(call), size_bytes, stream);
}

void expect_all_right(const qreduce::Communicator& comm) {
  EXPECT_TRUE(shared_platform()->all_were_equal());
  EXPECT_EQ(outcome(comm.status()), "QR_OK");
}

TEST_P(Timing, ChangingShapesWithRandomDelaysStayExact) {
  constexpr size_t kLarge = 2 << 20;
  const qreduce::Communicator comm = join();
  const auto stream = platform().make_stream();
  const Variants variants(kLarge);
  const Memory plain = platform().allocate(kLarge);
  const qreduce::Buffer buffer = comm.allocate(kLarge);
  std::mt19937 random(mpi_rank());
  for (int call = 0; call < repeats(2000); ++call) {
    if (random() % 8 == 0) platform().delay(microseconds(random() % 200), stream.get());
    step(comm, variants, call, call % 5 == 0 ? buffer.data<std::byte>() : plain.get(),
         call % 2 == 0 ? kLarge : 16 << 10, stream.get());
  }
  expect_all_right(comm);
}

TEST_P(Timing, BackToBackCallsSeeNoTornData) {
  constexpr size_t kSize = 8 << 20;
  const qreduce::Communicator comm = join();
  const auto stream = platform().make_stream();
  const Variants variants(kSize);
  const Memory plain = platform().allocate(kSize);
  for (int call = 0; call < repeats(64); ++call) {
    step(comm, variants, call, plain.get(), kSize, stream.get());
  }
  expect_all_right(comm);
}

// Nothing lies between these calls on the stream, so their launches may overlap.
TEST_P(Timing, ACallMayReadTheOutputOfTheOneBefore) {
  constexpr size_t kCount = 1 << 19;
  const qreduce::Communicator comm = join();
  const auto stream = platform().make_stream();
  const qreduce::Buffer buffer = comm.allocate(kCount * 4);
  const Memory plain = platform().allocate(kCount * 4);
  for (std::byte* const memory : {plain.get(), buffer.data<std::byte>()}) {
    Array values = make_input(QR_I32, kCount, 0, Kind::kAnyBits);
    platform().write(memory, values);
    // The minimum of equal values changes nothing, and their sum multiplies them.
    for (int call = 0; call < repeats(64); ++call) {
      const size_t count = kCount >> call * 5 % 13;
      const bool sums = call % 8 == 0;
      comm.all_reduce(memory, memory, count, QR_I32, sums ? QR_SUM : QR_MIN, QR_CODEC_EXACT,
                      stream.get());
      for (size_t i = 0; sums && i < count; ++i) {
        values.set_raw(i, values.raw<uint32_t>(i) * static_cast<uint32_t>(mpi_world()));
      }
    }
    EXPECT_TRUE(platform().read(memory, QR_I32, kCount) == values);
  }
  EXPECT_EQ(outcome(comm.status()), "QR_OK");
}

TEST_P(Timing, CallsMayAlternateBetweenTwoStreams) {
  constexpr size_t kSize = 1 << 20;
  const qreduce::Communicator comm = join();
  const std::array streams{platform().make_stream(), platform().make_stream()};
  const std::array memory{platform().allocate(kSize), platform().allocate(kSize)};
  const Variants variants(kSize);
  for (int call = 0; call < repeats(200); ++call) {
    Stream const stream = streams[call % 2].get();
    if ((call + mpi_rank()) % 3 == 0) platform().delay(microseconds(100), stream);
    step(comm, variants, call, memory[call % 2].get(), call % 3 == 0 ? kSize : 4096, stream);
  }
  expect_all_right(comm);
}

TEST_P(Timing, AStreamMayBeDestroyedWithItsCallPending) {
  constexpr size_t kSize = 1 << 20;
  const qreduce::Communicator comm = join();
  const Variants variants(kSize);
  const Memory memory = platform().allocate(8 * kSize);
  for (int call = 0; call < 8; ++call) {
    const auto stream = platform().make_stream();
    if (call % mpi_world() == mpi_rank()) platform().delay(microseconds(2000), stream.get());
    step(comm, variants, call, memory.get() + call * kSize, kSize, stream.get());
  }
  expect_all_right(comm);
}

TEST_P(Timing, TwoGroupsMayRunAtOnce) {
  constexpr size_t kSize = 1 << 20;
  qr_comm_options sharing{};
  sharing.max_blocks = 9;
  const std::array comms{join(sharing), join(sharing)};
  const std::array streams{platform().make_stream(), platform().make_stream()};
  const std::array memory{platform().allocate(kSize), platform().allocate(kSize)};
  const Variants variants(kSize);
  for (int call = 0; call < repeats(100); ++call) {
    step(comms[call % 2], variants, call, memory[call % 2].get(), kSize, streams[call % 2].get());
  }
  for (const qreduce::Communicator& comm : comms) expect_all_right(comm);
}

TEST_P(Timing, AGraphReplaysWithNewInputsAndALateRank) {
  if (!platform().is_gpu()) GTEST_SKIP() << "the CPU has no graphs";
  constexpr size_t kLarge = 1 << 20;
  const qreduce::Communicator comm = join();
  const auto stream = platform().make_stream();
  const Variants variants(kLarge);
  const Memory plain = platform().allocate(kLarge);
  const qreduce::Buffer buffer = comm.allocate(kLarge);
  for (const auto& [place, bytes] : {std::pair{plain.get(), size_t{8192}},
                                     {plain.get(), kLarge},
                                     {buffer.data<std::byte>(), kLarge}}) {
    std::byte* const memory = place;
    const size_t size = bytes;
    Work replay;
    const std::string captured = outcome([&] {
      replay = platform().capture(stream.get(), [&] {
        comm.all_reduce(memory, memory, size / 2, QR_BF16, QR_SUM, QR_CODEC_EXACT, stream.get());
      });
    });
    if (GetParam().executor == QR_EXECUTOR_DAEMON) {
      EXPECT_THAT(captured, FailsWith(QR_UNSUPPORTED, "graph"));
      continue;
    }
    EXPECT_EQ(captured, "QR_OK");
    for (int call = 0; replay && call < repeats(1000); ++call) {
      if (mpi_rank() == call / 10 % mpi_world()) platform().delay(microseconds(30), stream.get());
      platform().copy(memory, variants.in(call), size, stream.get());
      replay();
      platform().compare(memory, variants.sum(call), size, stream.get());
    }
    EXPECT_TRUE(platform().all_were_equal())
        << size << " bytes in " << (memory == plain.get() ? "plain memory" : "a group buffer");
  }
  step(comm, variants, 0, plain.get(), kLarge, stream.get());
  expect_all_right(comm);
}

TEST_P(Timing, OrderedGraphsAndCallsMayBeOnAnyStream) {
  if (!platform().is_gpu() || GetParam().executor == QR_EXECUTOR_DAEMON)
    GTEST_SKIP() << "no graphs";
  constexpr size_t kSize = 1 << 20;
  qr_comm_options ordering{};
  ordering.order_graphs = 1;
  const qreduce::Communicator comm = join(ordering);
  const std::array streams{platform().make_stream(), platform().make_stream(),
                           platform().make_stream()};
  const Variants variants(kSize);
  const Memory memory = platform().allocate(3 * kSize);
  const auto queue = [&](int lane) {
    for (const int call : {2 * lane, 2 * lane + 1}) {
      step(comm, variants, call, memory.get() + lane * kSize, kSize, streams[lane].get());
    }
  };
  queue(2);
  platform().synchronize();
  const std::array<Work, 3> lanes{platform().capture(streams[0].get(), [&] { queue(0); }),
                                  platform().capture(streams[1].get(), [&] { queue(1); }),
                                  [&] { queue(2); }};
  // Each rank holds up another stream, so that without the order they would pair different calls.
  for (int round = 0; round < repeats(50); ++round) {
    platform().delay(microseconds(500), streams[(round + mpi_rank()) % 3].get());
    for (const int lane : {0, 1, 2, 0, 2, 1}) lanes[lane]();
  }
  expect_all_right(comm);
}

}  // namespace
}  // namespace qr::test
