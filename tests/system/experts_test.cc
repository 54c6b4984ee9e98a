// Dispatch and combine, against client/tools/bench/reference/experts.h.
#include "client/tools/bench/reference/experts.h"

#include <mpi.h>

#include "tests/support/outcome.h"
#include "tests/system/stage.h"

namespace qr::test {
namespace {

using bench::combined;
using bench::make_tokens;
using bench::TokenPlace;
using bench::Tokens;
using bench::tokens_of;

QR_SYSTEM_SUITE(Experts);

double from_e4m3(uint8_t code) {
  const int exponent = code >> 3 & 15;
  const double size = std::ldexp((code & 7) + (exponent != 0 ? 8 : 0), std::max(exponent, 1) - 10);
  return code >= 128 ? -size : size;
}

double factor_of(size_t expert) { return 1 + static_cast<double>(expert % 7) / 8; }

double relative_error(const Array& found, const Array& wanted) {
  double errors = 0;
  double squares = 1e-30;
  for (size_t i = 0; i < wanted.count(); ++i) {
    errors += std::pow(found.get(i) - wanted.get(i), 2);
    squares += std::pow(wanted.get(i), 2);
  }
  return std::sqrt(errors / squares);
}

// A layer of experts, each of which multiplies by factor_of(). Its arrays lie between guards.
class Layer {
 public:
  Layer(qreduce::Communicator comm, const qr_experts_options& options,
        Home rows_home = Home::kPlain, size_t skew = 0)
      : shape(options),
        local(shape.num_experts / mpi_world()),
        capacity(shape.capacity != 0 ? shape.capacity : mpi_world() * shape.max_tokens),
        stage(std::move(comm),
              (local * capacity + 2 * shape.max_tokens) * (4 * shape.hidden + 600) + 9000),
        experts(stage.comm().experts(shape)),
        values(stage.put(blank(shape.dtype, size_t{shape.max_tokens} * shape.hidden), skew)),
        out(stage.put(blank(shape.dtype, values.count), skew)),
        ids(stage.put(blank(QR_I64, size_t{shape.max_tokens} * shape.top_k))),
        weights(stage.put(blank(QR_F32, ids.count))),
        rows(stage.put(blank(shape.dtype, local * capacity * shape.hidden), skew, rows_home)),
        scales(stage.put(blank(QR_F32, rows.count / 128))),
        counts(stage.put(blank(QR_I32, local))),
        route(stage.put(blank(QR_U8, experts.route_bytes()))) {}

  // Every rank's tokens, of which it writes this rank's to the device.
  void take(std::vector<Tokens> by_rank) {
    all = std::move(by_rank);
    shared_platform()->write(values.data, own().values);
    shared_platform()->write(ids.data, own().ids);
    shared_platform()->write(weights.data, own().weights);
    shared_platform()->write(rows.data, blank(shape.dtype, rows.count));
  }
  void take_random(size_t tokens, uint64_t seed) {
    std::vector<Tokens> by_rank(mpi_world());
    for (size_t rank = 0; rank < by_rank.size(); ++rank)
      by_rank[rank] = make_tokens(shape, tokens, 64 * seed + rank);
    take(std::move(by_rank));
  }

  const Tokens& own() const { return all[mpi_rank()]; }
  size_t tokens() const { return own().ids.count() / shape.top_k; }

  qr_dispatch_call dispatch_call(qr_codec codec = QR_CODEC_EXACT,
                                 qr_half half = QR_BOTH_HALVES) const {
    return {sizeof(qr_dispatch_call),
            half,
            codec,
            own().ids.dtype(),
            tokens(),
            values.data,
            ids.data,
            rows.data,
            reinterpret_cast<int32_t*>(counts.data),
            route.data};
  }
  qr_combine_call combine_call(qr_codec codec = QR_CODEC_EXACT,
                               qr_half half = QR_BOTH_HALVES) const {
    return {sizeof(qr_combine_call),
            half,
            codec,
            0,
            tokens(),
            rows.data,
            route.data,
            reinterpret_cast<float*>(weights.data),
            out.data};
  }
  void dispatch(qr_codec codec = QR_CODEC_EXACT, qr_half half = QR_BOTH_HALVES) const {
    experts.dispatch(dispatch_call(codec, half), stage.stream());
  }
  void combine(qr_codec codec = QR_CODEC_EXACT, qr_half half = QR_BOTH_HALVES) const {
    experts.combine(combine_call(codec, half), stage.stream());
  }

  // What the rows must be: each expert's tokens, times its factor if `has_run`, and else untouched.
  Array wanted_rows(bool has_run = false) const {
    std::vector<Array> all_ids;
    all_ids.reserve(all.size());
    for (const Tokens& tokens : all) all_ids.push_back(tokens.ids);
    Array wanted = blank(shape.dtype, rows.count);
    const Array found_counts = counts.read();
    for (size_t expert = 0; expert < local; ++expert) {
      const size_t id = mpi_rank() * local + expert;
      const std::vector<TokenPlace> places = tokens_of(all_ids, shape.top_k, id);
      EXPECT_EQ(found_counts.get(expert), places.size());
      for (size_t i = 0; i < places.size() * shape.hidden; ++i) {
        const auto [rank, token] = places[i / shape.hidden];
        wanted.set(expert * capacity * shape.hidden + i,
                   all[rank].values.get(token * shape.hidden + i % shape.hidden) *
                       (has_run ? factor_of(id) : 1));
      }
    }
    return wanted;
  }
  void run_experts() const { shared_platform()->write(rows.data, wanted_rows(true)); }
  Array result() const { return out.read().slice(0, own().values.count()); }
  Array wanted_result() const { return combined(own(), shape.top_k, factor_of); }

  std::string ended(qr_status status) const {
    return outcome(status != QR_OK ? status
                                   : qr_comm_synchronize(stage.comm().get(), stage.stream()));
  }
  std::string try_dispatch(const qr_dispatch_call& call) const {
    return ended(qr_dispatch(stage.comm().get(), experts.get(), &call, stage.stream()));
  }
  std::string try_combine(const qr_combine_call& call) const {
    return ended(qr_combine(stage.comm().get(), experts.get(), &call, stage.stream()));
  }

  // NOLINTBEGIN(misc-non-private-member-variables-in-classes)
  const qr_experts_options shape;
  const size_t local;
  const size_t capacity;
  Stage stage;
  const qreduce::Experts experts;
  const Placed values, out, ids, weights, rows, scales, counts, route;
  std::vector<Tokens> all;
  // NOLINTEND(misc-non-private-member-variables-in-classes)
};

qr_experts_options small_shape(uint32_t hidden = 256, qr_dtype dtype = QR_BF16) {
  return {0, dtype, 2 * static_cast<uint32_t>(mpi_world()), 5, hidden, 3};
}

// With any number of tokens, ids of -1 and ids that repeat; or with one expert for all.
Tokens awkward_tokens(const qr_experts_options& shape, Dice& dice, bool all_choose_one) {
  const size_t tokens = all_choose_one   ? shape.max_tokens
                        : dice.one_in(4) ? 0
                                         : 1 + dice.below(shape.max_tokens);
  Tokens made = make_tokens(shape, tokens, dice.below(1000));
  Array ids(dice.one_in(2) ? QR_I32 : QR_I64, made.ids.count());
  for (size_t i = 0; i < ids.count(); ++i) {
    const double usual = i > 0 && dice.one_in(8) ? ids.get(i - 1) : made.ids.get(i);
    ids.set(i, all_choose_one ? shape.num_experts - 1 : dice.one_in(8) ? -1 : usual);
  }
  made.ids = ids;
  return made;
}

TEST_P(Experts, RandomRoutingMatchesTheReference) {
  Dice dice(1);
  for (int layout = 0; layout < repeats(8); ++layout) {
    const bool is_long = layout % 4 == 1;
    const qr_experts_options shape{
        0,
        dice.of(kCodecTypes),
        static_cast<uint32_t>(mpi_world() * (layout == 2 ? 1024 / mpi_world() : 1 + dice.below(3))),
        static_cast<uint32_t>(is_long ? 140 : 1 + dice.below(6)),
        static_cast<uint32_t>(is_long || layout == 2 ? 1 + dice.below(24)
                                                     : 2000 + 8 * dice.below(300)),
        static_cast<uint32_t>(layout == 2 ? 32 : 1 + dice.below(9))};
    Layer layer(join(), shape, layout % 2 == 0 ? Home::kPlain : Home::kFirstBuffer, dice.skew());
    for (int round = 0; round < 3; ++round) {
      std::vector<Tokens> all(mpi_world());
      for (Tokens& tokens : all) tokens = awkward_tokens(shape, dice, round == 2);
      layer.take(all);
      const auto halves =
          dice.one_in(2) ? std::vector{QR_BOTH_HALVES} : std::vector{QR_SEND_HALF, QR_RECEIVE_HALF};
      for (const qr_half half : halves) {
        layer.dispatch(QR_CODEC_EXACT, half);
        layer.stage.comm().barrier(layer.stage.stream());
      }
      EXPECT_TRUE(layer.rows.read() == layer.wanted_rows()) << "layout " << layout;
      layer.run_experts();
      for (const qr_half half : halves) layer.combine(QR_CODEC_EXACT, half);
      EXPECT_TRUE(layer.result() == layer.wanted_result()) << "layout " << layout;
      (void)layer.route.read();
    }
    EXPECT_EQ(outcome(layer.stage.comm().status()), "QR_OK");
  }
}

// It is summed by another kernel than a short one.
TEST_P(Experts, ALongBatchMatchesTheReference) {
  if (GetParam().executor != QR_EXECUTOR_INLINE) GTEST_SKIP() << "one executor is enough";
  Layer layer(join(), {0, QR_F32, static_cast<uint32_t>(mpi_world()), 33, 16387, 1});
  layer.take_random(33, 0);
  layer.dispatch();
  layer.combine();
  EXPECT_TRUE(layer.result() == combined(layer.own(), 1, [](size_t) { return 1.0; }));
}

TEST_P(Experts, AGraphReplaysWithNewRouting) {
  if (GetParam().executor != QR_EXECUTOR_INLINE) GTEST_SKIP() << "it cannot be captured";
  Layer layer(join(), small_shape());
  layer.take_random(4, 0);
  // Two dispatches in a row, and so an odd number of exchanges in a replay.
  const Work replay = platform().capture(layer.stage.stream(), [&] {
    layer.dispatch();
    layer.dispatch();
    layer.combine();
  });
  for (int round = 1; round < 4; ++round) {
    layer.take_random(4, round);
    replay();
    EXPECT_TRUE(layer.rows.read() == layer.wanted_rows());
    EXPECT_TRUE(layer.result() == combined(layer.own(), 3, [](size_t) { return 1.0; }));
  }
}

TEST_P(Experts, Fp8RowsHaveAScaleForEach128Values) {
  for (const qr_dtype dtype : kCodecTypes) {
    Layer layer(join(), small_shape(dtype == QR_BF16 ? 4224 : 384, dtype));
    layer.take_random(3, 0);
    qr_dispatch_call call = layer.dispatch_call();
    call.fp8 = 1;
    call.scales = reinterpret_cast<float*>(layer.scales.data);
    EXPECT_EQ(layer.try_dispatch(call), "QR_OK");
    const Array wanted = layer.wanted_rows();
    const Array scales = layer.scales.read();
    const Array codes = platform().read(layer.rows.data, QR_U8, layer.rows.count);
    const Array untouched = blank(dtype, 128);
    size_t wrong = 0;
    for (size_t group = 0; group < scales.count(); ++group) {
      const Array values = wanted.slice(128 * group, 128);
      if (values == untouched) continue;
      double largest = 0;
      for (size_t i = 0; i < 128; ++i) largest = std::max(largest, std::abs(values.get(i)));
      const auto scale = scales.raw<float>(group);
      wrong += scale == static_cast<float>(largest) / 448 ? 0 : 1;
      for (size_t i = 0; i < 128; ++i) {
        const double error = from_e4m3(codes.raw<uint8_t>(128 * group + i)) * scale - values.get(i);
        wrong +=
            std::abs(error) <= std::max(std::abs(values.get(i)) / 15.9, scale / 1000.0) ? 0 : 1;
      }
    }
    EXPECT_EQ(wrong, 0U);
  }
}

TEST_P(Experts, CodecsServeBothWaysAndIgnoreTheBatch) {
  constexpr std::array kMostErrors{0.012, 0.04, 0.14, 0.27, 0.04, 0.08};
  for (size_t i = 0; i < kLossyCodecs.size(); ++i) {
    const qr_codec codec = kLossyCodecs[i];
    Layer layer(join(), small_shape(i % 2 == 0 ? 2400 : 300, kCodecTypes[i % 3]));
    layer.take_random(4, i);
    layer.dispatch(codec);
    EXPECT_LT(relative_error(layer.rows.read(), layer.wanted_rows()), kMostErrors[i]);
    EXPECT_FALSE(layer.rows.read() == layer.wanted_rows());
    layer.run_experts();
    layer.combine(codec);
    const Array of_four = layer.result();
    EXPECT_LT(relative_error(of_four, layer.wanted_result()), 1.5 * kMostErrors[i]);

    std::vector<Tokens> last = layer.all;
    for (Tokens& one : last)
      one = {one.values.slice(3 * layer.shape.hidden, layer.shape.hidden), one.ids.slice(9, 3),
             one.weights.slice(9, 3)};
    layer.take(last);
    layer.dispatch(codec);
    layer.run_experts();
    layer.combine(codec);
    EXPECT_TRUE(layer.result() == of_four.slice(3 * layer.shape.hidden, layer.shape.hidden));
  }
}

TEST_P(Experts, BadRoutingFailsTheGroupAndNamesTheRank) {
  const int last = mpi_world() - 1;
  const std::string who = "rank " + std::to_string(last);
  const auto expect_failure = [&](Layer& layer, const qr_dispatch_call& call,
                                  const std::string& words) {
    // A rank with no part in the failure may learn of it only later.
    if (layer.try_dispatch(call) == "QR_OK") (void)layer.try_combine(layer.combine_call());
    EXPECT_THAT(outcome(layer.stage.comm().status()), FailsWith(QR_INVALID_ARGUMENT, words));
    if (platform().is_gpu() && mpi_rank() == last)
      EXPECT_TRUE(layer.counts.read() == Array(QR_I32, layer.local));
    for (const Placed& guarded : {layer.rows, layer.route, layer.out}) (void)guarded.read();
    MPI_Barrier(MPI_COMM_WORLD);
  };
  for (const int64_t id : {int64_t{-2}, int64_t{2} * mpi_world(), int64_t{1} << 32}) {
    Layer layer(join(), small_shape());
    layer.take_random(4, 0);
    layer.all[last].ids = Array(QR_I64, 12);
    layer.all[last].ids.set_raw(7, id);
    layer.take(layer.all);
    expect_failure(layer, layer.dispatch_call(),
                   who + "'s token 2 has the expert id " + std::to_string(id));
  }
  Layer many(join(), small_shape());
  many.take_random(5, 0);
  qr_dispatch_call call = many.dispatch_call();
  call.tokens += mpi_rank() == last ? 1 : 0;
  expect_failure(many, call, who + ": it has 6 tokens, and max_tokens is 5");

  qr_experts_options tight = small_shape();
  tight.capacity = 2;
  Layer full(join(), tight);
  full.take_random(3, 0);
  for (Tokens& tokens : full.all) {
    for (size_t i = 0; i < tokens.ids.count(); ++i) tokens.ids.set(i, 2 * last);
  }
  full.take(full.all);
  expect_failure(full, full.dispatch_call(),
                 who + "'s expert " + std::to_string(2 * last) + " got");
}

TEST_P(Experts, RanksThatDisagreeGetAMismatch) {
  if (mpi_world() == 1) GTEST_SKIP();
  qr_experts_options shape = small_shape(mpi_rank() == 0 ? 256 : 264);
  shape.struct_size = sizeof shape;
  qr_experts* none = nullptr;
  EXPECT_THAT(outcome(qr_experts_create(join().get(), &shape, &none)),
              FailsWith(QR_MISMATCH, "264 bf16"));
  for (const bool has_old_route : {false, true}) {
    Layer layer(join(), small_shape());
    layer.take_random(2, 0);
    layer.dispatch();
    const Array old = layer.route.read();
    layer.dispatch();
    // A slow rank's dispatch could otherwise meet the failure.
    MPI_Barrier(MPI_COMM_WORLD);
    if (has_old_route && mpi_rank() == 0) platform().write(layer.route.data, old);
    const bool is_lossy = !has_old_route && mpi_rank() == 0;
    EXPECT_THAT(layer.try_combine(layer.combine_call(is_lossy ? QR_CODEC_Q8 : QR_CODEC_EXACT)),
                FailsWith(QR_MISMATCH, has_old_route ? "different dispatches" : "combines (q8)"));
    EXPECT_TRUE(!platform().is_gpu() || std::isnan(layer.result().get(0)));
    MPI_Barrier(MPI_COMM_WORLD);
  }
}

TEST_P(Experts, BadArgumentsAreRefusedAndNothingIsLost) {
  Layer layer(join(), small_shape(200));
  for (const auto& [field, value] : {std::pair{&qr_experts_options::top_k, 33U},
                                     {&qr_experts_options::num_experts, 2048U},
                                     {&qr_experts_options::max_tokens, 0U}}) {
    qr_experts_options shape = small_shape();
    shape.*field = value;
    qr_experts* none = nullptr;
    EXPECT_THAT(outcome(qr_experts_create(layer.stage.comm().get(), &shape, &none)),
                FailsWith(QR_INVALID_ARGUMENT, "is " + std::to_string(value)));
  }
  layer.take_random(2, 0);
  qr_dispatch_call call = layer.dispatch_call();
  call.fp8 = 1;
  EXPECT_THAT(layer.try_dispatch(call), FailsWith(QR_INVALID_ARGUMENT, "multiple of 128"));
  call = layer.dispatch_call();
  call.in = call.rows;
  EXPECT_THAT(layer.try_dispatch(call), FailsWith(QR_INVALID_ARGUMENT, "overlap"));
  EXPECT_THAT(layer.try_dispatch(layer.dispatch_call(QR_CODEC_EXACT, QR_RECEIVE_HALF)),
              FailsWith(QR_INVALID_ARGUMENT, "no send half"));
  layer.dispatch();
  EXPECT_TRUE(layer.rows.read() == layer.wanted_rows());

  // A route of garbage is found out, and writes nothing out of bounds.
  platform().write(layer.route.data, blank(QR_U8, layer.route.count));
  EXPECT_THAT(layer.try_combine(layer.combine_call()),
              FailsWith(QR_INVALID_ARGUMENT, "by a route that no"));
  (void)layer.out.read();
  MPI_Barrier(MPI_COMM_WORLD);
}

}  // namespace
}  // namespace qr::test
