// Reads the samples that a job's ranks have left, and tries every codec on them.
#pragma once

#include <array>
#include <vector>

#include "proto/base/result.h"
#include "proto/wire/samples.h"

namespace qr::cli {

// What the codecs would have done to one call, or to several.
struct Trial {
  double squares = 0;                                  // of the exact results
  std::array<double, kCodecs.size()> error_squares{};  // by codec

  void add(const Trial& other);
  // The norm of the error over that of the result.
  double error(Codec codec) const;
};

struct SampledCall {
  uint64_t number;
  Call call;
  uint64_t row_length;  // 0 unless all ranks gave the same
  Trial trial;
  double level;  // the logarithm to base 2 of the result's root mean square
};

struct SampledGroup {
  uint32_t world = 0;
  std::vector<SampledCall> calls;
  uint64_t missed_calls = 0;  // of which some rank has no sample
};

// In the order in which the groups were formed.
Result<std::vector<SampledGroup>> try_codecs(const std::filesystem::path& folder);

}  // namespace qr::cli
