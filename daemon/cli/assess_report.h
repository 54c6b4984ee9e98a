// Sums up sampled calls by their place in the job's step and their shape, and presents that.
#pragma once

#include <google/protobuf/struct.pb.h>

#include <span>

#include "daemon/cli/assess_samples.h"

namespace qr::cli {

struct Assessment {
  struct Entry {
    uint64_t place;
    Call call;
    uint64_t row_length;
    uint64_t calls = 0;
    Trial trial{};
  };

  uint32_t world;
  uint64_t period;  // calls in a step
  uint64_t missed_calls;
  std::vector<Entry> entries;
};

// With a `period` of 0, the step is the shortest stretch after which the calls' shapes and
// magnitudes come again.
Assessment sum_up(const SampledGroup& group, uint64_t period);

std::string as_table(std::span<const Assessment> groups);
google::protobuf::Struct as_json(std::span<const Assessment> groups);
// In SVG: each codec's error against the place.
std::string as_plot(std::span<const Assessment> groups);

}  // namespace qr::cli
