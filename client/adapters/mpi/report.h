// What QREDUCE_MPI_REPORT prints: a line from each rank, and a table of collectives from rank 0.
#pragma once

#include <chrono>
#include <string_view>

#include "client/adapters/mpi/way.h"

namespace qr::mpi {

extern const bool is_reporting;
// Also with a codec set.
extern const bool is_reporting_codec;

// `function` must live as long as the process.
void count_call(std::string_view function, Way way, uint64_t bytes, std::chrono::nanoseconds time);
// Before count_call(), on the same thread.
void mark_call_as_quantized();
void print_report(int world_rank);

}  // namespace qr::mpi
