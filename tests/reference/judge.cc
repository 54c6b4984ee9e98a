#include "tests/reference/judge.h"

#include <algorithm>

#include "tests/reference/exact.h"

namespace qr::test {
namespace {

// The codec's bound, as a share of the ranks' block maxima.
double bound_of(qr_codec codec) {
  if (codec == QR_CODEC_Q8) return 1.0 / 126;
  return codec == QR_CODEC_Q6 ? 1.0 / 30 : 1.0 / 6;
}

// A step is never smaller than this.
constexpr double kAbsoluteBound = 0x1p-124;

}  // namespace

Judge::Judge(std::vector<Array> inputs, qr_op op, bool saturate)
    : inputs_(std::move(inputs)),
      op_(op),
      saturate_(saturate),
      exact_(exact_all_reduce(inputs_, op, saturate)),
      truth_(exact_.count()),
      maxima_((exact_.count() + kJudgedBlockValues - 1) / kJudgedBlockValues) {
  if (!is_float(exact_.dtype()) || op > QR_AVG) {
    for (size_t i = 0; i < truth_.size(); ++i) truth_[i] = exact_.get(i);
    return;
  }
  const double weight = op == QR_AVG ? 1.0 / static_cast<double>(inputs_.size()) : 1;
  for (const Array& input : inputs_) {
    for (size_t block = 0; block < maxima_.size(); ++block) {
      double largest = 0;
      const size_t end = std::min(truth_.size(), (block + 1) * kJudgedBlockValues);
      for (size_t i = block * kJudgedBlockValues; i < end; ++i) {
        const double value = input.get(i) * weight;
        truth_[i] += value;
        largest = std::isnan(value) ? INFINITY : std::max(largest, std::abs(value));
      }
      maxima_[block] += largest;
    }
  }
}

bool Judge::is_within_bound(size_t index, double value, qr_codec codec) const {
  const double truth = truth_[index];
  const double maxima = maxima_[index / kJudgedBlockValues];
  if (!std::isfinite(truth)) return saturate_ || !std::isfinite(value);
  if (!std::isfinite(maxima)) return true;
  if (maxima == 0) return value == 0;

  const double largest = largest_value(exact_.dtype());
  const double bound =
      maxima * bound_of(codec) + kAbsoluteBound * static_cast<double>(inputs_.size());
  if (!std::isfinite(value)) {
    // Only a true overflow may give this, and it spoils its block.
    const auto first = truth_.begin() + static_cast<ptrdiff_t>(index - index % kJudgedBlockValues);
    const auto last = first + std::min<ptrdiff_t>(kJudgedBlockValues, truth_.end() - first);
    return !saturate_ && std::any_of(first, last, [&](double v) { return std::abs(v) > largest; });
  }
  const double wanted = saturate_ ? std::clamp(truth, -largest, largest) : truth;
  // A saturated result may have been pushed down by the bound, and then clamped by as much.
  const double allowed = std::abs(wanted) > largest ? 2 * bound : bound;
  return std::abs(value - wanted) <= allowed + rounding_error(exact_.dtype(), value);
}

bool Judge::is_plausible(size_t index, double value) const {
  if (!is_float(exact_.dtype())) return op_ == QR_AVG || value == truth_[index];
  if (!std::isfinite(truth_[index])) return !std::isfinite(value);
  const double size = op_ <= QR_AVG ? maxima_[index / kJudgedBlockValues] : truth_[index];
  return std::abs(value - truth_[index]) <=
         2 * static_cast<double>(inputs_.size()) * rounding_error(exact_.dtype(), size);
}

Verdict Judge::judge(const Array& result, Promise promise) const {
  Verdict verdict;
  const bool exact = promise && *promise <= QR_CODEC_EXACT;
  const bool all_equal = exact && result == exact_;
  for (size_t i = 0; i < truth_.size(); ++i) {
    const double value = result.get(i);
    bool right = all_equal;
    if (!promise) {
      right = is_plausible(i, value);
    } else if (!all_equal) {
      right = exact ? result.same_bits_at(i, exact_) : is_within_bound(i, value, *promise);
    }
    verdict.wrong += right ? 0 : 1;
    if (!std::isfinite(truth_[i]) || !std::isfinite(value)) continue;
    verdict.squared_error += (value - truth_[i]) * (value - truth_[i]);
    verdict.squared_size += truth_[i] * truth_[i];
  }
  return verdict;
}

}  // namespace qr::test
