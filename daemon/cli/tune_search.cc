#include "daemon/cli/tune_search.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace qr::cli {
namespace {

constexpr int kSizes = 15;
// A lossy codec costs accuracy, so it must be faster by at least this factor.
constexpr double kCodecMustGain = 1.1;
// A smaller speed-up is noise, and no reason to change the starting block count or share size.
constexpr double kGridMustGain = 1.02;

constexpr uint64_t size_at(int index) { return 4 * kKiB << index; }
static_assert(size_at(kSizes - 1) == kMaxTrialBytes);

// A threshold in bytes that separates the first `count` trial sizes from the rest.
constexpr uint64_t limit_after(int count) {
  if (count == kSizes) return kNoLimit;
  return count == 0 ? 0 : size_at(count - 1) / 2 * 3;
}

std::vector<Trial> ladder(Codec codec, bool group_buffers) {
  std::vector<Trial> trials(kSizes);
  for (int i = 0; i < kSizes; ++i) trials[i] = {size_at(i), codec, group_buffers};
  return trials;
}

// The sum of the times' logarithms, so that every size has the same weight.
double cost(std::span<const double> times) {
  return std::accumulate(times.begin(), times.end(), 0.0,
                         [](double sum, double time) { return sum + std::log(time); });
}

// `forms` has each protocol's time at each size. Gives the protocols consecutive ranges of sizes,
// in order, at the least cost. Returns where each range but the last ends; `best` gets the times.
std::vector<int> split(const std::vector<std::vector<double>>& forms, std::vector<double>& best) {
  struct Way {
    std::vector<int> ends;
    std::vector<double> times;
  };
  // For each protocol, the cheapest assignment of the sizes so far that ends with that protocol.
  std::vector<Way> ways(forms.size());
  for (size_t form = 0; form < forms.size(); ++form) ways[form].ends.assign(form, 0);
  for (int size = 0; size <= kSizes; ++size) {
    for (size_t form = 1; form < forms.size(); ++form) {
      if (cost(ways[form - 1].times) >= cost(ways[form].times)) continue;
      ways[form] = ways[form - 1];
      ways[form].ends.push_back(size);
    }
    for (size_t form = 0; size < kSizes && form < forms.size(); ++form) {
      ways[form].times.push_back(forms[form][size]);
    }
  }
  best = ways.back().times;
  return ways.back().ends;
}

// The fastest of the candidates at large sizes. The first wins a near tie.
Result<Tuning> fastest(const std::vector<Tuning>& candidates, bool group_buffers,
                       const Timer& timer) {
  const std::array trials{Trial{4 * kMiB, Codec::kExact, group_buffers},
                          Trial{kMaxTrialBytes, Codec::kExact, group_buffers}};
  Tuning best = candidates.front();
  double least =
      cost(QR_TRY(timer(best, trials)).times_us) - trials.size() * std::log(kGridMustGain);
  for (const Tuning& candidate : std::span(candidates).subspan(1)) {
    if (!validate(candidate)) continue;
    const Timed timed = QR_TRY(timer(candidate, trials));
    if (cost(timed.times_us) >= least) continue;
    least = cost(timed.times_us);
    best = timed.granted;
  }
  return best;
}

std::vector<uint32_t> around(uint32_t value) {
  return value > 1 ? std::vector{value, value / 2, value * 2} : std::vector{value};
}

Result<Tuning> search_grid(const Tuning& start, const Timer& timer) {
  std::vector<Tuning> staged;
  for (const uint32_t blocks : around(start.blocks)) {
    for (const uint32_t share_bytes : around(start.share_bytes)) {
      staged.emplace_back(start).blocks = blocks;
      staged.back().share_bytes = share_bytes;
    }
  }
  const Tuning best = QR_TRY(fastest(staged, false, timer));
  std::vector<Tuning> direct;
  for (const uint32_t blocks : around(start.direct_blocks))
    direct.emplace_back(best).direct_blocks = blocks;
  return fastest(direct, true, timer);
}

Result<Tuning> search_limits(Tuning tuning, const Timer& timer) {
  // Force each algorithm and protocol in turn, at every size that it can handle.
  const std::array limits{&Tuning::one_shot_words_max_bytes, &Tuning::two_shot_words_max_bytes,
                          &Tuning::one_shot_tiles_max_bytes};
  std::vector<std::vector<double>> forms;
  for (size_t form = 0; form <= limits.size(); ++form) {
    for (size_t i = 0; i < limits.size(); ++i) tuning.*limits[i] = i == form ? kNoLimit : 0;
    forms.push_back(QR_TRY(timer(tuning, ladder(Codec::kExact, false))).times_us);
  }
  std::vector<double> staged;
  const std::vector<int> ends = split(forms, staged);
  for (size_t i = 0; i < limits.size(); ++i) tuning.*limits[i] = limit_after(ends[i]);

  std::vector<Trial> trials = ladder(Codec::kExact, true);
  std::ranges::copy(ladder(Codec::kQ8, false), std::back_inserter(trials));
  const bool always_direct = tuning.direct_min_bytes == 0;
  tuning.direct_min_bytes = 0;
  const std::vector<double> times = QR_TRY(timer(tuning, trials)).times_us;
  const std::vector<double> direct(times.begin(), times.begin() + kSizes);
  std::vector<double> lossy(times.begin() + kSizes, times.end());
  for (double& time : lossy) time *= kCodecMustGain;

  std::vector<double> unused;
  if (!always_direct) tuning.direct_min_bytes = limit_after(split({staged, direct}, unused)[0]);
  tuning.codec_min_bytes = limit_after(split({staged, lossy}, unused)[0]);
  return tuning;
}

}  // namespace

Result<Found> search(const Tuning& start, const Timer& timer) {
  const Tuning grid = QR_TRY(search_grid(start, timer));
  Found found{QR_TRY(search_limits(grid, timer)), 1, 0};

  std::vector<Trial> trials = ladder(Codec::kExact, false);
  std::ranges::copy(ladder(Codec::kExact, true), std::back_inserter(trials));
  const std::vector<double> before = QR_TRY(timer(start, trials)).times_us;
  const std::vector<double> after = QR_TRY(timer(found.tuning, trials)).times_us;
  found.mean_gain = std::exp((cost(before) - cost(after)) / static_cast<double>(trials.size()));
  for (size_t i = 0; i < trials.size(); ++i) {
    found.largest_gain = std::max(found.largest_gain, before[i] / after[i]);
  }
  if (found.mean_gain >= 1) return found;
  Tuning kept = start;
  kept.codec_min_bytes = found.tuning.codec_min_bytes;
  return Found{kept, 1, 1};
}

}  // namespace qr::cli
