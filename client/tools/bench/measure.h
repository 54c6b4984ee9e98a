// The benchmark's timing loops. Both functions are collective.
#pragma once

#include <span>

#include "client/tools/bench/report.h"

namespace qr::bench {

// Checks and times every contender on this input. Returns the number of wrong values.
uint64_t measure(const Arena& arena, std::span<const Contender> contenders, const Workload& work,
                 const Array& input, Report& report);

// Times the plain copies that bound the speed. On a GPU, rank 0 alone copies within device memory
// and within pinned host memory. On the CPU, all ranks copy at once.
void measure_limits(const Arena& arena, Report& report);

}  // namespace qr::bench
