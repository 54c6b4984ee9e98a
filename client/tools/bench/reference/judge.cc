#include "client/tools/bench/reference/judge.h"

#include <algorithm>
#include <map>

#include "client/tools/bench/reference/exact.h"

namespace qr::bench {
namespace {

// The bound on a block's RMS error, as a fraction of the sum of the ranks' block maxima.
double bound_of(qr_codec codec) {
  const std::map<qr_codec, double> divisors{{QR_CODEC_Q8, 64},  {QR_CODEC_Q6, 20},
                                            {QR_CODEC_Q4, 5},   {QR_CODEC_Q3, 2.5},
                                            {QR_CODEC_FP8, 13}, {QR_CODEC_FP6, 6}};
  return 1 / divisors.at(codec);
}

// The integer codecs' rotation may concentrate the errors of a run of 32 values on one of them.
double single_value_factor(qr_codec codec) { return codec < QR_CODEC_FP8 ? 4 : 1; }

// A quantization step is never smaller than this.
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

double Judge::error_in_bounds(size_t index, double value, double share) const {
  const auto verdict = [](bool right) { return right ? 0 : INFINITY; };
  const double truth = truth_[index];
  const double maxima = maxima_[index / kJudgedBlockValues];
  if (!std::isfinite(truth)) return verdict(saturate_ || !std::isfinite(value));
  if (!std::isfinite(maxima)) return 0;
  if (maxima == 0) return verdict(value == 0);

  const double largest = largest_value(exact_.dtype());
  if (!std::isfinite(value)) {
    // Only a true overflow may give a non-finite value, and it may affect its whole block.
    const auto first = truth_.begin() + static_cast<ptrdiff_t>(index - index % kJudgedBlockValues);
    const auto last = first + std::min<ptrdiff_t>(kJudgedBlockValues, truth_.end() - first);
    return verdict(!saturate_ &&
                   std::any_of(first, last, [&](double v) { return std::abs(v) > largest; }));
  }
  const double bound = maxima * share + kAbsoluteBound * static_cast<double>(inputs_.size());
  const double wanted = saturate_ ? std::clamp(truth, -largest, largest) : truth;
  // A saturated result may have been pushed down by the bound, and then clamped by as much.
  const double allowed = std::abs(wanted) > largest ? 2 * bound : bound;
  return std::max(0.0, std::abs(value - wanted) - rounding_error(exact_.dtype(), value)) / allowed;
}

uint64_t Judge::count_out_of_bounds(const Array& result, qr_codec codec, double widening) const {
  const double share = widening * bound_of(codec);
  uint64_t wrong = 0;
  for (size_t first = 0; first < truth_.size(); first += kJudgedBlockValues) {
    double squares = 0;
    for (size_t i = first; i < std::min(truth_.size(), first + kJudgedBlockValues); ++i) {
      const double error = error_in_bounds(i, result.get(i), share);
      if (error <= single_value_factor(codec)) {
        squares += error * error;
      } else {
        ++wrong;
      }
    }
    wrong += squares > kJudgedBlockValues ? 1 : 0;
  }
  return wrong;
}

bool Judge::is_plausible(size_t index, double value) const {
  if (!is_float(exact_.dtype())) return op_ == QR_AVG || value == truth_[index];
  if (!std::isfinite(truth_[index])) return !std::isfinite(value);
  const double size = op_ <= QR_AVG ? maxima_[index / kJudgedBlockValues] : truth_[index];
  return std::abs(value - truth_[index]) <=
         2 * static_cast<double>(inputs_.size()) * rounding_error(exact_.dtype(), size);
}

Verdict Judge::judge(const Array& result, Promise promise, double widening) const {
  Verdict verdict;
  const bool exact = promise && *promise <= QR_CODEC_EXACT;
  const bool bits_differ = exact && result != exact_;
  if (promise && !exact) verdict.wrong = count_out_of_bounds(result, *promise, widening);
  for (size_t i = 0; i < truth_.size(); ++i) {
    const double value = result.get(i);
    if (!promise && !is_plausible(i, value)) ++verdict.wrong;
    if (bits_differ && !result.same_bits_at(i, exact_)) ++verdict.wrong;
    if (!std::isfinite(truth_[i]) || !std::isfinite(value)) continue;
    verdict.squared_error += (value - truth_[i]) * (value - truth_[i]);
    verdict.squared_size += truth_[i] * truth_[i];
  }
  return verdict;
}

}  // namespace qr::bench
