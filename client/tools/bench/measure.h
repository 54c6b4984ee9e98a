// How a time is taken. Both functions are collective.
#pragma once

#include <span>

#include "client/tools/bench/report.h"

namespace qr::bench {

// Checks and times every contender on this input. Returns the number of wrong values.
uint64_t measure(const Arena& arena, std::span<const Contender> contenders, const Workload& work,
                 const Array& input, Report& report);

// Rank 0 alone copies within the device's memory and, on a GPU, within pinned host memory.
void measure_limits(const Arena& arena, Report& report);

}  // namespace qr::bench
