#include <mpi.h>

#include <cmath>

#include "tests/support/outcome.h"
#include "tests/system/stage.h"

namespace qr::test {
namespace {

QR_SYSTEM_SUITE(Feedback);

// What the results have yet to deliver of the true sums. The carries must hold exactly that.
class Debt {
 public:
  Debt(size_t count, double weight) : owed_(count), weight_(weight) {}

  void add(const std::vector<Array>& inputs, const Array& result, size_t first) {
    for (size_t i = 0; i < result.count(); ++i) {
      for (const Array& input : inputs) owed_[first + i] += weight_ * input.get(i + first);
      owed_[first + i] -= result.get(i);
    }
  }

  // Collective. The norms of the debt, and of the part that no carry holds.
  std::pair<double, double> against(const Array& carry, size_t first, size_t count) const {
    std::vector<double> held(carry.count());
    for (size_t i = 0; i < held.size(); ++i) held[i] = weight_ * carry.get(i);
    MPI_Allreduce(MPI_IN_PLACE, held.data(), static_cast<int>(held.size()), MPI_DOUBLE, MPI_SUM,
                  MPI_COMM_WORLD);
    double debt = 0;
    double lost = 0;
    for (size_t i = first; i < first + count; ++i) {
      debt += owed_[i] * owed_[i];
      lost += std::pow(owed_[i] - held[i], 2);
    }
    return {std::sqrt(debt), std::sqrt(lost)};
  }

 private:
  std::vector<double> owed_;
  double weight_;
};

void expect_nothing_lost(Stage& stage, qr_call call, Dice& dice) {
  const bool scatters = call.collective == QR_REDUCE_SCATTER;
  const size_t in_count = call.count * (scatters ? mpi_world() : 1);
  const size_t first = scatters ? call.count * mpi_rank() : 0;
  const Home home = dice.one_in(3) ? Home::kFirstBuffer : Home::kPlain;
  Debt debt(in_count, call.op == QR_AVG ? 1.0 / mpi_world() : 1);
  Array carry(call.dtype, in_count);
  for (int step = 0; step < 3; ++step) {
    const auto inputs = inputs_of_all(call.dtype, in_count, step, Kind::kOutlierChannels);
    const Placed kept = stage.put(carry, dice.skew());
    const Placed out = stage.put(blank(call.dtype, call.count), 0, home);
    call.in = stage.put(inputs[mpi_rank()], dice.skew(), home).data;
    call.out = out.data;
    call.feedback = kept.data;
    stage.run(call);
    carry = kept.read();
    const Array result = out.read();
    debt.add(inputs, result, first);
    EXPECT_TRUE(scatters || is_same_on_all_ranks(result));
  }
  // A result's own rounding to a 16-bit type is not fed back.
  const auto [owed, lost] = debt.against(carry, first, call.count);
  const double allowed = call.dtype == QR_F32 ? 1e-3 : 0.3;
  if (scatters && mpi_world() == 1) return;
  EXPECT_LT(lost, allowed * owed) << call.count << " of " << call.dtype << ", codec " << call.codec;
  EXPECT_GT(owed, 0);
}

TEST_P(Feedback, TheCarriesHoldAllThatTheResultsLack) {
  Dice dice(7);
  for (const qr_algorithm algorithm : kAlgorithms) {
    Stage stage(join({.algorithm = algorithm, .max_blocks = 2}), size_t{4} << 20);
    for (int round = 0; round < repeats(32); ++round) {
      const qr_dtype dtype = round % 2 == 0 ? QR_F32 : dice.of(kCodecTypes);
      const bool has_rows = dice.one_in(2);
      const qr_call call{.collective = round % 4 == 2 ? QR_REDUCE_SCATTER : QR_ALL_REDUCE,
                         .dtype = dtype,
                         .op = dice.one_in(2) ? QR_SUM : QR_AVG,
                         .codec = dtype == QR_F32 ? dice.of(kLossyCodecs) : QR_CODEC_Q3,
                         .count = has_rows ? 136 * 17 * size_t(mpi_world()) : 500 + dice.count(15),
                         .row_length = has_rows ? 136U : 0};
      expect_nothing_lost(stage, call, dice);
    }
  }
}

TEST_P(Feedback, ACallMayTakeSeveralPiecesOfTheBounceBuffer) {
  if (GetParam().executor != QR_EXECUTOR_DAEMON || is_simulated()) return;
  const size_t count = platform().is_gpu() ? 4'200'000 : 300'000;
  Dice dice(1);
  Stage stage(join(), 12 * count);
  expect_nothing_lost(
      stage, {.dtype = QR_F32, .codec = QR_CODEC_Q4, .count = count, .row_length = 1000}, dice);
}

TEST_P(Feedback, ANormAddsTheSameSumsToItsResidual) {
  constexpr size_t kColumns = 256;
  const size_t count = kColumns * 16 * mpi_world();
  Stage stage(join({.max_blocks = 2}), 40 * count);
  const Array own = input(QR_F32, count, 0, Kind::kOutlierChannels);
  std::vector<Array> results;
  for (const bool has_norm : {false, true}) {
    const Placed sums = stage.put(Array(QR_F32, count));
    const Placed carry = stage.put(input(QR_F32, count, 1));
    const qr_norm norm{sizeof norm, 1e-5F, sums.data, sums.data,
                       stage.put(input(QR_F32, kColumns)).data};
    stage.run({.dtype = QR_F32,
               .codec = QR_CODEC_Q4,
               .in = stage.put(own).data,
               .out = has_norm ? stage.put(blank(QR_F32, count)).data : sums.data,
               .count = count,
               .columns = has_norm ? kColumns : 0,
               .norm = has_norm ? &norm : nullptr,
               .row_length = has_norm ? 0 : kColumns,
               .feedback = carry.data});
    results.push_back(sums.read());
    results.push_back(carry.read());
  }
  EXPECT_TRUE(results[0] == results[2] && results[1] == results[3]);
}

TEST_P(Feedback, NoNonFiniteValueStaysInTheCarry) {
  constexpr size_t kCount = 9000;
  for (const qr_algorithm algorithm : kAlgorithms) {
    Stage stage(join_narrow(algorithm), 16 * kCount);
    for (const qr_dtype dtype : kCodecTypes) {
      Array carry = input(dtype, kCount, 1, Kind::kAnyBits);
      for (const Kind kind : {Kind::kAnyBits, Kind::kNormal}) {
        const Placed values = stage.put(input(dtype, kCount, 0, kind));
        const Placed kept = stage.put(carry);
        stage.run({.dtype = dtype,
                   .op = QR_AVG,
                   .codec = QR_CODEC_Q3,
                   .in = values.data,
                   .out = values.data,
                   .count = kCount,
                   .feedback = kept.data});
        carry = kept.read();
        size_t non_finite = 0;
        for (size_t i = 0; i < kCount; ++i) non_finite += std::isfinite(carry.get(i)) ? 0 : 1;
        EXPECT_EQ(non_finite, 0U) << dtype;
      }
    }
  }
}

TEST_P(Feedback, AnExactCallIgnoresItAndAWrongOneIsRefused) {
  Stage stage(join(), 4096);
  const auto inputs = inputs_of_all(QR_F32, 100, 0);
  const Array before = input(QR_F32, 100, 1);
  const Placed values = stage.put(inputs[mpi_rank()]);
  const Placed carry = stage.put(before);
  const auto with = [&](const std::function<void(qr_call&)>& change) {
    qr_call call{.dtype = QR_F32,
                 .in = values.data,
                 .out = values.data,
                 .count = 100,
                 .feedback = carry.data};
    change(call);
    return outcome([&] { stage.run(call); });
  };
  const auto refused = [](const char* phrase) { return FailsWith(QR_INVALID_ARGUMENT, phrase); };
  EXPECT_THAT(with([&](qr_call& call) { call.feedback = values.data + 396; }),
              refused("and the feedback overlap"));
  EXPECT_THAT(with([](qr_call& call) { call.op = QR_MAX; }),
              refused("feedback serves sum and avg"));
  EXPECT_THAT(with([](qr_call& call) { call.collective = QR_REDUCE; }),
              refused("not take feedback"));
  EXPECT_EQ(with([](qr_call&) {}), "QR_OK");
  EXPECT_TRUE(values.read() == exact_all_reduce(inputs, QR_SUM) && carry.read() == before);

  if (mpi_world() == 1) return;
  // A slow rank would otherwise find the group failed after its good call.
  MPI_Barrier(MPI_COMM_WORLD);
  EXPECT_THAT(with([](qr_call& call) {
                call.codec = QR_CODEC_Q8;
                if (mpi_rank() == 1) call.feedback = nullptr;
              }),
              FailsWith(QR_MISMATCH, "passed a carry for feedback", "rank 1 passed no feedback"));
  MPI_Barrier(MPI_COMM_WORLD);
}

}  // namespace
}  // namespace qr::test
