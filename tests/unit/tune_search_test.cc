#include "daemon/cli/tune_search.h"

#include <gtest/gtest.h>

namespace qr::cli {
namespace {

// A made-up machine whose best choices are known: each form has a fixed cost and a cost by size.
Result<Timed> model(const Tuning& tuning, std::span<const Trial> trials) {
  Timed timed{tuning, {}};
  for (const Trial& trial : trials) {
    const uint64_t size = trial.size_bytes;
    const double mebibytes = static_cast<double>(size) / kMiB;
    double time = 8 + 2 * mebibytes;
    if (size <= tuning.one_shot_tiles_max_bytes) time = 5 + 4 * mebibytes;
    if (size <= tuning.two_shot_words_max_bytes) time = 100 + 8 * mebibytes;
    if (size <= tuning.one_shot_words_max_bytes) time = 2 + 20 * mebibytes;
    if (is_lossy(trial.codec)) time = 20 + mebibytes;
    if (trial.group_buffers && size >= tuning.direct_min_bytes) {
      time = (6 + mebibytes) * (tuning.direct_blocks == 16 ? 1 : 1.1);
    }
    timed.times_us.push_back(time * (tuning.blocks == 64 && tuning.share_bytes == 4096 ? 1 : 1.5));
  }
  return timed;
}

TEST(TuneSearch, FindsTheBestGridAndEachFormsSizes) {
  int steps = 0;
  const Found found =
      *search({0, 0, 0, 1, 0, 32, 8192, 32}, [&](const Tuning& tuning, auto trials) {
        ++steps;
        return model(tuning, trials);
      });
  EXPECT_LE(steps, kSearchSteps);
  EXPECT_EQ(found.tuning.blocks, 64U);
  EXPECT_EQ(found.tuning.share_bytes, 4096U);
  EXPECT_EQ(found.tuning.direct_blocks, 16U);
  EXPECT_EQ(found.tuning.one_shot_words_max_bytes, 192 * kKiB);
  EXPECT_EQ(found.tuning.two_shot_words_max_bytes, 192 * kKiB);
  EXPECT_EQ(found.tuning.one_shot_tiles_max_bytes, 1536 * kKiB);
  EXPECT_EQ(found.tuning.direct_min_bytes, 384 * kKiB);
  EXPECT_EQ(found.tuning.codec_min_bytes, 12 * kMiB);
  EXPECT_GT(found.mean_gain, 1.5);
}

}  // namespace
}  // namespace qr::cli
