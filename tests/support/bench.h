// What the tests share with qreduce-bench: the reference, and an application's side of a device.
#pragma once

#include "client/tools/bench/jury.h"
#include "client/tools/bench/platform.h"
#include "client/tools/bench/reference/exact.h"
#include "client/tools/bench/reference/fused.h"
#include "client/tools/bench/reference/inputs.h"
#include "client/tools/bench/reference/microscaling.h"

namespace qr::test {

using bench::Array;
using bench::count_wrong_norms;
using bench::ElementFormat;
using bench::exact_all_reduce;
using bench::exchange_slices;
using bench::from_bf16;
using bench::from_f16;
using bench::is_float;
using bench::is_simulated;
using bench::joined;
using bench::Judge;
using bench::Jury;
using bench::kE3M2;
using bench::kE4M3;
using bench::Kind;
using bench::kJudgedBlockValues;
using bench::largest_value;
using bench::make_input;
using bench::Memory;
using bench::mpi_rank;
using bench::mpi_world;
using bench::open_platform;
using bench::permuted;
using bench::Platform;
using bench::Promise;
using bench::rounding_error;
using bench::split_k_sum;
using bench::Stream;
using bench::to_bf16;
using bench::to_f16;
using bench::total;
using bench::value_bytes;
using bench::Verdict;
using bench::Work;

}  // namespace qr::test
