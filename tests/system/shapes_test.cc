// Shapes that make no sense, and ranks that disagree on them.
#include <mpi.h>

#include "tests/support/outcome.h"
#include "tests/system/stage.h"

namespace qr::test {
namespace {

constexpr size_t kCount = 1024;

class Shapes : public SystemTest {
 protected:
  // A call of each kind that would succeed.
  struct Scene {
    Stage stage{join(), 1 << 20};
    Placed in = stage.put(input(QR_F32, 2 * kCount * mpi_world()));
    Placed out = stage.put(blank(QR_F32, kCount* mpi_world()));
    Placed residual = stage.put(blank(QR_F32, kCount));
    qr_norm norm{.residual = residual.data, .residual_out = residual.data, .weight = in.data};
    std::vector<uint64_t> counts = std::vector<uint64_t>(mpi_world(), kCount);
    std::vector<uint64_t> other_counts = counts;

    qr_call plain(qr_collective collective) const {
      return {.collective = collective,
              .dtype = QR_F32,
              .in = in.data,
              .out = out.data,
              .count = kCount};
    }
    qr_call normed() const {
      qr_call call = plain(QR_ALL_REDUCE);
      call.columns = 256;
      call.norm = &norm;
      return call;
    }
    qr_call unequal() const {
      qr_call call = plain(QR_ALL_TO_ALL);
      call.count = 0;
      call.send_counts = counts.data();
      call.receive_counts = other_counts.data();
      return call;
    }
    std::string submit(qr_call call, const std::function<void(qr_call&)>& change) const {
      call.struct_size = sizeof call;
      change(call);
      return outcome(qr_submit(stage.comm().get(), &call, nullptr));
    }
  };

  // The last rank changes its call. Float outputs must be untouched on the CPU, and NaN on a GPU.
  static std::string disagree(const std::function<qr_call(Scene&)>& make,
                              const std::function<void(qr_call&, Scene&)>& change) {
    Scene scene;
    const qr_call call = make(scene);
    scene.submit(call, [&](qr_call& own) {
      if (mpi_rank() == mpi_world() - 1) change(own, scene);
    });
    const Array result = scene.out.read();
    if (platform().is_gpu()) {
      const size_t end = call.collective == QR_ALL_GATHER ? result.count() : kCount;
      EXPECT_TRUE(std::isnan(result.get(0)) && std::isnan(result.get(end - 1)));
    } else {
      EXPECT_TRUE(result == blank(QR_F32, result.count()));
    }
    const std::string status = outcome(scene.stage.comm().status());
    MPI_Barrier(MPI_COMM_WORLD);
    return status;
  }
};
INSTANTIATE_TEST_SUITE_P(, Shapes, testing::ValuesIn(all_ways()),
                         testing::PrintToStringParamName());

TEST_P(Shapes, ABadOneIsRefusedWithItsReasonAndNothingIsWritten) {
  Scene scene;
  const auto refuses = [&](const qr_call& call, const char* reason,
                           const std::function<void(qr_call&)>& change) {
    EXPECT_THAT(scene.submit(call, change), FailsWith(QR_INVALID_ARGUMENT, reason));
  };
  const qr_call broadcast = scene.plain(QR_BROADCAST);
  refuses(broadcast, "the root is -1", [](qr_call& call) { call.root = -1; });
  refuses(broadcast, "a rank from 0 to", [](qr_call& call) { call.root = mpi_world(); });
  refuses(broadcast, "not take a lossy codec", [](qr_call& call) { call.codec = QR_CODEC_Q8; });
  refuses(broadcast, "not take split_k", [](qr_call& call) { call.split_k = 2; });
  refuses(broadcast, "not take columns", [](qr_call& call) { call.columns = 2; });

  qr_call rows = scene.plain(QR_ALL_GATHER);
  refuses(rows, "not take a root", [](qr_call& call) { call.root = 1; });
  refuses(rows, "overlap", [&](qr_call& call) { call.in = scene.out.data + 4; });
  refuses(rows, "without columns", [](qr_call& call) { call.row_pitch = 4096; });
  rows.columns = 16;
  refuses(rows, "whole number of rows", [](qr_call& call) { call.columns = 1000; });
  refuses(rows, "row_pitch is 15", [](qr_call& call) { call.row_pitch = 15; });
  refuses(rows, "does not fit", [](qr_call& call) { call.row_pitch = UINT64_MAX / 2; });
  refuses(rows, "has more than", [](qr_call& call) { call.count = call.columns = 1ULL << 32; });
  refuses(rows, "must be apart", [](qr_call& call) { call.in = call.out; });

  qr_call slabs = scene.plain(QR_ALL_REDUCE);
  refuses(slabs, "without split_k", [](qr_call& call) { call.slab_pitch = kCount; });
  slabs.split_k = 2;
  refuses(slabs, "slab_pitch is 8", [](qr_call& call) { call.slab_pitch = 8; });
  refuses(slabs, "not max of f32", [](qr_call& call) { call.op = QR_MAX; });
  refuses(slabs, "the most is", [](qr_call& call) { call.split_k = UINT32_MAX; });
  refuses(slabs, "must be apart", [&](qr_call& call) { call.out = scene.in.data + kCount * 4; });

  refuses(scene.normed(), "needs `columns`", [](qr_call& call) { call.columns = 0; });
  refuses(scene.normed(), "not take a norm", [](qr_call& call) { call.collective = QR_REDUCE; });
  refuses(scene.normed(), "new residual overlap",
          [&](qr_call& call) { call.out = scene.residual.data; });
  const qr_norm good = scene.norm;
  const auto refuses_norm = [&](const char* reason, const std::function<void(qr_norm&)>& change) {
    refuses(scene.normed(), reason, [&](qr_call&) { change(scene.norm = good); });
  };
  refuses_norm("weight is NULL", [](qr_norm& norm) { norm.weight = nullptr; });
  refuses_norm("epsilon", [](qr_norm& norm) { norm.epsilon = NAN; });
  refuses_norm("the weight and the output", [&](qr_norm& norm) { norm.weight = scene.out.data; });

  refuses(scene.unequal(), "need both", [](qr_call& call) { call.send_counts = nullptr; });
  refuses(scene.unequal(), "a count beside", [](qr_call& call) { call.count = 1; });
  if (mpi_world() > 1) {
    refuses(scene.unequal(), "ranks 0 and 1 overlap",
            [](qr_call& call) { call.receive_offsets = call.send_counts; });
  }

  const qr_call permute{
      .collective = QR_PERMUTE, .in = scene.in.data, .out = scene.out.data, .shape = {2, 3, 4}};
  refuses(permute, "does not fit",
          [](qr_call& call) { call.shape[0] = call.shape[1] = 1ULL << 32; });
  refuses(permute, "overlap", [&](qr_call& call) { call.in = scene.out.data + 2; });

  EXPECT_TRUE(scene.out.read() == blank(QR_F32, scene.out.count));
  EXPECT_TRUE(scene.residual.read() == blank(QR_F32, kCount));
  scene.stage.run({.collective = QR_BARRIER});
}

TEST_P(Shapes, UnequalSharesOfInputAndOutputMayAlternateInOneArray) {
  Scene scene;
  std::vector<uint64_t> offsets(mpi_world());
  for (size_t rank = 0; rank < offsets.size(); ++rank) offsets[rank] = 2 * kCount * rank;
  qr_call both = scene.unequal();
  both.send_offsets = both.receive_offsets = offsets.data();
  EXPECT_THAT(scene.submit(both, [&](qr_call& call) { call.out = scene.in.data + 8; }),
              FailsWith(QR_INVALID_ARGUMENT, "overlap"));
  const Array before = scene.in.read();
  EXPECT_EQ(scene.submit(both, [&](qr_call& call) { call.out = scene.in.data + 4 * kCount; }),
            "QR_OK");
  const size_t own = offsets[mpi_rank()];
  EXPECT_TRUE(scene.in.read().slice(own + kCount, kCount) == before.slice(own, kCount));
}

TEST_P(Shapes, RanksThatDisagreeGetAMismatch) {
  if (mpi_world() == 1) GTEST_SKIP() << "one rank cannot disagree";
  const auto plain = [](qr_collective collective) {
    return [=](Scene& scene) { return scene.plain(collective); };
  };
  EXPECT_THAT(disagree(plain(QR_BROADCAST), [](qr_call& call, Scene&) { call.root = 1; }),
              FailsWith(QR_MISMATCH, "root 0", "root 1"));
  EXPECT_THAT(disagree(plain(QR_REDUCE_SCATTER),
                       [](qr_call& call, Scene&) { call.collective = QR_ALL_GATHER; }),
              FailsWith(QR_MISMATCH, "reduce-scatter", "all-gather"));
  EXPECT_THAT(disagree(plain(QR_ALL_GATHER), [](qr_call& call, Scene&) { call.columns = 8; }),
              FailsWith(QR_MISMATCH, "0 columns", "8 columns"));
  EXPECT_THAT(disagree(plain(QR_ALL_REDUCE), [](qr_call& call, Scene&) { call.split_k = 2; }),
              FailsWith(QR_MISMATCH, "split_k 0", "split_k 2"));
  EXPECT_THAT(disagree(plain(QR_ALL_REDUCE),
                       [](qr_call& call, Scene& scene) {
                         call.columns = 256;
                         call.norm = &scene.norm;
                       }),
              FailsWith(QR_MISMATCH, "no norm", "a norm"));
  EXPECT_THAT(disagree(&Scene::unequal, [](qr_call&, Scene& scene) { scene.counts[0] = 5; }),
              FailsWith(QR_MISMATCH, "sends 5 values to rank 0, which expects 1024"));
  EXPECT_THAT(disagree(&Scene::unequal,
                       [](qr_call& call, Scene& scene) {
                         scene.submit(call, [](qr_call& refused) { refused.in = nullptr; });
                         scene.counts[0] = 5;
                       }),
              FailsWith(QR_MISMATCH, "1 earlier calls refused"));
  EXPECT_THAT(disagree(plain(QR_ALL_TO_ALL),
                       [](qr_call& call, Scene& scene) {
                         call.count = 0;
                         call.send_counts = call.receive_counts = scene.counts.data();
                       }),
              FailsWith(QR_MISMATCH, "unequal shares"));
}

}  // namespace
}  // namespace qr::test
