#include <mpi.h>

#include <numeric>

#include "tests/support/bench.h"
#include "tests/system/stage.h"

namespace qr::test {
namespace {

constexpr std::array kTypes{QR_F16, QR_BF16, QR_F32, QR_F64, QR_I8, QR_U8, QR_I32, QR_I64};
constexpr size_t kStageBytes = 8 << 20;

// One random call.
struct Case {
  Case(Dice& dice, qr_collective collective, int number) : seed(number) {
    const bool reduces = collective == QR_REDUCE || collective == QR_REDUCE_SCATTER;
    const bool lossy = (reduces || collective == QR_ALL_GATHER) && dice.one_in(3);
    call.collective = collective;
    call.codec = lossy ? dice.of(kLossyCodecs) : QR_CODEC_EXACT;
    call.dtype = lossy || dice.one_in(2) ? dice.of(kCodecTypes) : dice.of(kTypes);
    call.op = reduces && dice.one_in(2) ? static_cast<qr_op>(dice.below(lossy ? 2 : 5)) : QR_SUM;
    const bool has_root = collective == QR_REDUCE || collective == QR_BROADCAST;
    const size_t bits = number % 4 == 0 ? 20 : 16;
    const size_t most =
        (size_t{1} << bits) / value_bytes(call.dtype) / (has_root ? 1 : mpi_world());
    call.count = number % 4 == 0 ? (most - dice.count(8)) : std::min(most, dice.count(bits));
    call.root = has_root ? static_cast<int>(dice.below(mpi_world())) : 0;
    kind = lossy ? Kind::kAnyBlocks : Kind::kAnyBits;
    if (dice.one_in(3)) {
      in_home = Home::kFirstBuffer;
      out_home = dice.one_in(3) ? Home::kFirstBuffer : Home::kSecondBuffer;
    }
    in_skew = dice.skew();
    out_skew = dice.skew();
  }

  std::string describe() const {
    return (testing::Message() << "case " << seed << ": " << call.count << " of type " << call.dtype
                               << ", op " << call.op << ", codec " << call.codec << ", columns "
                               << call.columns << ", homes " << static_cast<int>(in_home)
                               << static_cast<int>(out_home))
        .GetString();
  }

  // Also checks that the input is left alone.
  Array run(Stage& stage, const Array& input, size_t out_count) {
    const Placed in = stage.put(input, in_skew, in_home);
    const Placed out = stage.put(blank(call.dtype, out_count), out_skew, out_home);
    call.in = in.data;
    call.out = out.data;
    stage.run(call);
    EXPECT_TRUE(in.read() == input);
    return out.read();
  }

  // With input and output this many values into `whole`.
  Array run_within(Stage& stage, const Array& whole, size_t in_first, size_t out_first) {
    const Placed both = stage.put(whole, in_skew, in_home);
    call.in = both.data + in_first * value_bytes(call.dtype);
    call.out = both.data + out_first * value_bytes(call.dtype);
    stage.run(call);
    return both.read();
  }

  uint64_t wrong(std::vector<Array> inputs, const Array& result) const {
    return Judge(std::move(inputs), call.op).judge(result, call.codec).wrong;
  }

  // Turns the count into whole rows, at a random pitch.
  size_t make_rows(Dice& dice) {
    call.columns = std::clamp<size_t>(dice.count(11), 1, std::max<size_t>(call.count, 1));
    const size_t rows = call.count / call.columns;
    call.count = rows * call.columns;
    const size_t gap = dice.one_in(2) ? 0 : std::min<size_t>(dice.count(5), call.columns);
    if (gap != 0) call.row_pitch = call.columns * mpi_world() + gap;
    return rows;
  }

  // [W, rows, columns] as it lies in that layout, with blanks in the gaps.
  Array in_rows(const Array& shares, size_t rows) const {
    const size_t width = call.columns * mpi_world();
    const Array dense = permuted(shares, mpi_world(), rows);
    std::vector<Array> parts{Array(call.dtype, 0)};
    for (size_t row = 0; row < rows; ++row) {
      parts.push_back(dense.slice(row * width, width));
      if (call.row_pitch != 0) parts.push_back(blank(call.dtype, call.row_pitch - width));
    }
    return joined(parts);
  }

  qr_call call{};
  int seed;
  Kind kind;
  Home in_home = Home::kPlain;
  Home out_home = Home::kPlain;
  size_t in_skew;
  size_t out_skew;
};

class Collectives : public SystemTest {
 protected:
  const size_t world_ = mpi_world();
  const size_t rank_ = mpi_rank();

  // On the default plan, and on narrow ones that go round the ring.
  static void for_random_cases(qr_collective collective,
                               const std::function<void(Stage&, Case&, Dice&)>& check) {
    std::array stages{Stage(join_narrow(QR_ALGORITHM_ONE_SHOT), kStageBytes),
                      Stage(join_narrow(QR_ALGORITHM_TWO_SHOT), kStageBytes),
                      Stage(join(), kStageBytes)};
    Dice dice(collective);
    for (int number = 0; number < repeats(48); ++number) {
      Case one(dice, collective, number);
      SCOPED_TRACE(one.describe());
      check(stages[number % stages.size()], one, dice);
    }
  }
};
INSTANTIATE_TEST_SUITE_P(, Collectives, testing::ValuesIn(all_ways()),
                         testing::PrintToStringParamName());

TEST_P(Collectives, RandomReduceScattersKeepTheirPromise) {
  for_random_cases(QR_REDUCE_SCATTER, [&](Stage& stage, Case& one, Dice& dice) {
    const size_t rows = dice.one_in(3) ? one.make_rows(dice) : 0;
    const size_t count = one.call.count;
    const auto inputs = inputs_of_all(one.call.dtype, world_ * count, one.seed, one.kind);
    Array result;
    if (one.call.columns != 0) {
      result = one.run(stage, one.in_rows(inputs[rank_], rows), count);
    } else if (dice.one_in(3)) {
      const size_t first = dice.one_in(2) ? rank_ * count : 0;
      result = one.run_within(stage, inputs[rank_], 0, first).slice(first, count);
    } else {
      result = one.run(stage, inputs[rank_], count);
    }
    EXPECT_EQ(one.wrong(slices_of(inputs, rank_ * count, count), result), 0U);
  });
}

TEST_P(Collectives, RandomAllGathersKeepTheirPromise) {
  for_random_cases(QR_ALL_GATHER, [&](Stage& stage, Case& one, Dice& dice) {
    Case transposed = one;
    const size_t rows = transposed.make_rows(dice);
    const bool in_rows = dice.one_in(2);
    const size_t count = one.call.count = in_rows ? transposed.call.count : one.call.count;
    const auto inputs = inputs_of_all(one.call.dtype, count, one.seed, one.kind);
    Array result;
    if (dice.one_in(3)) {
      const size_t place = dice.one_in(2) ? rank_ : 0;
      std::vector<Array> parts(world_, blank(one.call.dtype, count));
      parts[place] = inputs[rank_];
      result = one.run_within(stage, joined(parts), place * count, 0);
    } else {
      result = one.run(stage, inputs[rank_], world_ * count);
    }
    EXPECT_TRUE(is_same_on_all_ranks(result));
    EXPECT_TRUE(one.call.codec != QR_CODEC_EXACT || result == joined(inputs));
    for (size_t rank = 0; one.call.codec != QR_CODEC_EXACT && rank < world_; ++rank) {
      EXPECT_EQ(one.wrong({inputs[rank]}, result.slice(rank * count, count)), 0U);
    }
    if (!in_rows) return;
    const Array wanted = transposed.in_rows(result, rows);
    EXPECT_TRUE(transposed.run(stage, inputs[rank_], wanted.count()) == wanted)
        << transposed.describe();
  });
}

TEST_P(Collectives, RandomBroadcastsGiveTheRootsBytes) {
  for_random_cases(QR_BROADCAST, [&](Stage& stage, Case& one, Dice& dice) {
    const auto inputs = inputs_of_all(one.call.dtype, one.call.count, one.seed, one.kind);
    const Array result = dice.one_in(2) ? one.run(stage, inputs[rank_], one.call.count)
                                        : one.run_within(stage, inputs[rank_], 0, 0);
    EXPECT_TRUE(result == inputs[one.call.root]);
  });
}

TEST_P(Collectives, RandomReducesWriteAtTheRootAlone) {
  for_random_cases(QR_REDUCE, [&](Stage& stage, Case& one, Dice&) {
    const auto inputs = inputs_of_all(one.call.dtype, one.call.count, one.seed, one.kind);
    const Array result = one.run(stage, inputs[rank_], one.call.count);
    if (mpi_rank() == one.call.root) {
      EXPECT_EQ(one.wrong(inputs, result), 0U);
    } else {
      EXPECT_TRUE(result == blank(one.call.dtype, one.call.count));
    }
  });
}

// With few blocks these take the streamed kernels, except on a rank whose memory is misaligned.
TEST_P(Collectives, LongCallsOfWholeAtomsAreRightWhicheverRanksAreAligned) {
  if (GetParam().executor != QR_EXECUTOR_INLINE) return;
  constexpr std::array kKinds{QR_ALL_REDUCE, QR_REDUCE_SCATTER, QR_ALL_GATHER, QR_REDUCE};
  std::array stages{Stage(join({.algorithm = QR_ALGORITHM_ONE_SHOT, .max_blocks = 1}), kStageBytes),
                    Stage(join({.max_blocks = 1}), kStageBytes)};
  Dice dice(18);
  for (int number = 0; number < repeats(24); ++number) {
    Case one(dice, kKinds[number % kKinds.size()], number);
    qr_call& call = one.call;
    const size_t in_shares = call.collective == QR_REDUCE_SCATTER ? world_ : 1;
    const size_t out_shares = call.collective == QR_ALL_GATHER ? world_ : 1;
    call.dtype = dice.of(kCodecTypes);
    call.op = call.op == QR_SUM ? QR_SUM : QR_AVG;
    call.codec = QR_CODEC_EXACT;
    const size_t atoms = (out_shares > 1 ? 45'000 : 60'000 / in_shares) + dice.count(13);
    call.count = std::min(atoms, 300'000 / out_shares) * 16 / value_bytes(call.dtype);
    one.in_skew = 0;
    one.out_skew = dice.one_in(3) && rank_ == 0 ? 1 : 0;
    SCOPED_TRACE(one.describe());

    const auto inputs = inputs_of_all(call.dtype, in_shares * call.count, number, Kind::kAnyBits);
    Stage& stage = stages[dice.one_in(3) ? 0 : 1];
    Array result;
    if (dice.one_in(3)) {
      const size_t place = dice.one_in(2) ? rank_ * call.count : 0;
      std::vector<Array> whole(out_shares, inputs[rank_]);
      const size_t out_first = in_shares > 1 ? place : 0;
      result = one.run_within(stage, joined(whole), out_shares > 1 ? place : 0, out_first)
                   .slice(out_first, out_shares * call.count);
    } else {
      result = one.run(stage, inputs[rank_], out_shares * call.count);
    }
    if (call.collective == QR_ALL_GATHER) {
      EXPECT_TRUE(result == joined(inputs));
    } else if (call.collective != QR_REDUCE || mpi_rank() == call.root) {
      const size_t first = rank_ % in_shares * call.count;
      EXPECT_EQ(one.wrong(slices_of(inputs, first, call.count), result), 0U);
    }
  }
}

TEST_P(Collectives, RandomAllToAllsDeliverEachShare) {
  for_random_cases(QR_ALL_TO_ALL, [&](Stage& stage, Case& one, Dice& dice) {
    const size_t count = one.call.count;
    const auto inputs = inputs_of_all(one.call.dtype, world_ * count, one.seed, one.kind);
    const Array result = dice.one_in(3) ? one.run_within(stage, inputs[rank_], 0, 0)
                                        : one.run(stage, inputs[rank_], world_ * count);
    EXPECT_TRUE(result == joined(slices_of(inputs, rank_ * count, count)));
  });
}

// With offsets, each share starts where an equal one would, and the received ones are in reverse.
TEST_P(Collectives, RandomUnequalSharesArriveAtTheirPlaces) {
  for_random_cases(QR_ALL_TO_ALL, [&](Stage& stage, Case& one, Dice& dice) {
    const size_t most = std::exchange(one.call.count, 0);
    const bool has_offsets = dice.one_in(2);
    std::vector<std::vector<uint64_t>> counts(world_, std::vector<uint64_t>(world_));
    for (auto& of_sender : counts) {
      for (uint64_t& count : of_sender) count = dice.one_in(4) ? 0 : dice.below(most + 1);
    }
    const auto inputs = inputs_of_all(one.call.dtype, world_ * most, one.seed, one.kind);
    std::vector<uint64_t> receives(world_);
    std::vector<uint64_t> send_offsets(world_);
    std::vector<uint64_t> receive_offsets(world_);
    std::vector<Array> parts(world_);
    for (size_t peer = 0; peer < world_; ++peer) {
      receives[peer] = counts[peer][rank_];
      send_offsets[peer] = peer * most;
      receive_offsets[peer] = (world_ - 1 - peer) * most;
      const size_t packed =
          std::accumulate(counts[peer].begin(), counts[peer].begin() + mpi_rank(), size_t{0});
      const Array share = inputs[peer].slice(has_offsets ? rank_ * most : packed, receives[peer]);
      const Array gap = blank(one.call.dtype, has_offsets ? most - share.count() : 0);
      parts[has_offsets ? world_ - 1 - peer : peer] = joined(std::array{share, gap});
    }
    one.call.send_counts = counts[rank_].data();
    one.call.receive_counts = receives.data();
    one.call.send_offsets = has_offsets ? send_offsets.data() : nullptr;
    one.call.receive_offsets = has_offsets ? receive_offsets.data() : nullptr;
    const Array wanted = joined(parts);
    EXPECT_TRUE(one.run(stage, inputs[rank_], wanted.count()) == wanted);
  });
}

// It is also more than the daemon executor takes in one piece.
TEST_P(Collectives, ReduceScatterAndAllGatherGiveAllReducesBits) {
  const size_t count = (platform().is_gpu() ? 9'000'008 : 400'008) / world_;
  const qreduce::Communicator comm = join();
  const Array values = input(QR_F32, world_ * count);
  const Memory in = platform().upload(values);
  const Memory out = platform().upload(values);
  const Memory share = platform().allocate(count * 4);
  comm.reduce_scatter(in.get(), share.get(), count, QR_F32, QR_AVG);
  comm.all_gather(share.get(), out.get(), count, QR_F32);
  comm.all_reduce(in.get(), in.get(), world_ * count, QR_F32, QR_AVG);
  const Array result = platform().read(in.get(), QR_F32, values.count());
  EXPECT_TRUE(platform().read(out.get(), QR_F32, values.count()) == result);
  EXPECT_TRUE(mpi_world() == 1 || result != values);
}

// Nothing waits on the host between the calls, which change size and so wire form.
TEST_P(Collectives, AChainOfThemStaysRightWithALateRankAndInAGraph) {
  const qreduce::Communicator comm = join();
  const auto stream = platform().make_stream();
  constexpr std::array<size_t, 3> kShares{40'000, 64, 3'000};
  const size_t most = world_ * kShares[0];
  const Memory first = platform().allocate(most * 4);
  const Memory second = platform().allocate(most * 4);
  const int root = mpi_world() - 1;
  Work chain = [&] {
    for (const size_t share : kShares) {
      comm.all_to_all(first.get(), second.get(), share, QR_I32, stream.get());
      comm.reduce_scatter(second.get(), second.get(), share, QR_I32, QR_SUM, QR_CODEC_EXACT,
                          stream.get());
      comm.all_gather(second.get(), first.get(), share, QR_I32, QR_CODEC_EXACT, stream.get());
      comm.reduce(first.get(), first.get(), share, QR_I32, QR_SUM, QR_CODEC_EXACT, root,
                  stream.get());
      comm.broadcast(first.get(), first.get(), share, QR_I32, root, stream.get());
    }
  };
  if (platform().is_gpu() && GetParam().executor == QR_EXECUTOR_INLINE)
    chain = platform().capture(stream.get(), chain);

  for (int round = 0; round < (is_slow() ? 2 : repeats(20)); ++round) {
    auto values = inputs_of_all(QR_I32, most, round, Kind::kAnyBits);
    platform().write(first.get(), values[rank_]);
    if (round % world_ == rank_) platform().delay(std::chrono::microseconds(200), stream.get());
    chain();
    for (const size_t share : kShares) {
      std::vector<Array> sums(world_);
      for (size_t rank = 0; rank < world_; ++rank) {
        std::vector<Array> shares(world_);
        // Rank r's share i has gone to rank i, which sends it back to be summed.
        for (size_t i = 0; i < world_; ++i) shares[i] = values[rank].slice(i * share, share);
        sums[rank] = exact_all_reduce(shares, QR_SUM);
      }
      sums[0] = exact_all_reduce(std::vector(world_, sums[0]), QR_SUM);
      const Array head = joined(sums);
      for (Array& own : values) std::copy_n(head.data(), head.size_bytes(), own.data());
    }
    EXPECT_TRUE(platform().read(first.get(), QR_I32, most) == values[rank_]) << round;
  }
  EXPECT_EQ(comm.status(), QR_OK);
}

TEST_P(Collectives, TheShortFormsTakeNullBesideARoot) {
  const qreduce::Communicator comm = join();
  const int root = mpi_world() - 1;
  const auto inputs = inputs_of_all(QR_I32, world_, 0);
  const Memory in = platform().upload(inputs[rank_]);
  const Memory out = platform().upload(inputs[rank_]);
  comm.broadcast(mpi_rank() == root ? in.get() : nullptr, out.get(), world_, QR_I32, root);
  EXPECT_TRUE(platform().read(out.get(), QR_I32, world_) == inputs[root]);
  comm.reduce(in.get(), mpi_rank() == root ? out.get() : nullptr, world_, QR_I32, QR_MIN,
              QR_CODEC_AUTO, root);
  EXPECT_TRUE(platform().read(out.get(), QR_I32, world_) ==
              (mpi_rank() == root ? Judge(inputs, QR_MIN).exact() : inputs[root]));
  comm.all_to_all(in.get(), out.get(), 1, QR_I32);
  EXPECT_TRUE(platform().read(out.get(), QR_I32, world_) == joined(slices_of(inputs, rank_, 1)));
}

TEST_P(Collectives, NoRankLeavesABarrierBeforeTheLastHasEntered) {
  const auto now = [] { return std::chrono::steady_clock::now().time_since_epoch().count(); };
  const qreduce::Communicator comm = join();
  if (rank_ == 0) platform().delay(std::chrono::milliseconds(30), nullptr);
  platform().synchronize();
  int64_t entered = now();
  comm.barrier();
  platform().synchronize();
  const int64_t left = now();
  MPI_Allreduce(MPI_IN_PLACE, &entered, 1, MPI_INT64_T, MPI_MAX, MPI_COMM_WORLD);
  EXPECT_GE(left, entered);
  EXPECT_EQ(comm.status(), QR_OK);
}

}  // namespace
}  // namespace qr::test
