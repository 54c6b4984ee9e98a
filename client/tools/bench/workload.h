// For each benchmarked operation (a Form): its input, its qr_call, and its expected output.
//
// An operation's size is that of its message: the larger of input and output, in the call's type.
// All that it reads lies in one array, and all that it writes in another.
#pragma once

#include <functional>

#include "client/tools/bench/options.h"
#include "client/tools/bench/reference/judge.h"

namespace qr::bench {

using Judgement = std::function<Verdict(const Array& output, Promise promise)>;

inline constexpr float kEpsilon = 1e-5F;
inline constexpr int kRoot = 0;

struct Workload {
  // `wanted` is rounded down to whole shares and rows.
  Workload(const Options& chosen, size_t wanted);

  // The norm's input is followed by the residual and the weight, its output by the new residual.
  Array blank_output() const {
    return {options.dtype, options.form == Form::kNorm ? 2 * count : out_count};
  }
  // A norm's call points to `norm`.
  qr_call call(void* in, void* out, qr_codec codec, qr_norm& norm) const;
  // Collective, as is calling the returned function.
  Judgement judge(const Array& input) const;
  // busbw divided by algbw, as in nccl-tests.
  double bus_factor() const;

  const Options& options;
  size_t columns = 0;  // values in each row of a share
  size_t count;
  size_t share;
  qr_dtype in_dtype;
  size_t in_count;
  size_t out_count;
};

}  // namespace qr::bench
