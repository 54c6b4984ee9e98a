#pragma once

#include "tests/bench/options.h"
#include "tests/reference/array.h"

namespace qr::bench {

// This rank's file of --input. If any rank's file is unfit, all throw.
test::Array read_input(const Options& options);

}  // namespace qr::bench
