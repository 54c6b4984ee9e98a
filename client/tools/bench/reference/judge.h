// Decides whether a result keeps the promises of docs/numbers.md and docs/codecs.md.
#pragma once

#include <cmath>
#include <optional>

#include "client/tools/bench/reference/array.h"

namespace qr::bench {

inline constexpr size_t kJudgedBlockValues = 256;

struct Verdict {
  uint64_t wrong = 0;
  // Against the result in double precision, over the values where that is finite.
  double squared_error = 0;
  double squared_size = 0;

  double relative_error() const {
    return squared_size > 0 ? std::sqrt(squared_error / squared_size) : 0;
  }
};

// The codec whose error bound applies. Empty for another library, which may sum in any order and
// round at every step.
using Promise = std::optional<qr_codec>;

class Judge {
 public:
  // `inputs` is indexed by rank. Each starts at a multiple of kJudgedBlockValues in the message.
  Judge(std::vector<Array> inputs, qr_op op, bool saturate = false);

  const std::vector<Array>& inputs() const { return inputs_; }
  const Array& exact() const { return exact_; }
  // Column scales widen a codec's bound.
  Verdict judge(const Array& result, Promise promise, double widening = 1) const;

 private:
  // The error in multiples of the bound; infinite where a rule is broken.
  double error_in_bounds(size_t index, double value, double share) const;
  uint64_t count_out_of_bounds(const Array& result, qr_codec codec, double widening) const;
  bool is_plausible(size_t index, double value) const;

  std::vector<Array> inputs_;
  qr_op op_;
  bool saturate_;
  Array exact_;
  std::vector<double> truth_;
  // For each block: the ranks' largest magnitudes, added up. Not finite if an input is not.
  std::vector<double> maxima_;
};

}  // namespace qr::bench
