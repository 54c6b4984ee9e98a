#pragma once

#include "client/tools/bench/options.h"
#include "client/tools/bench/reference/array.h"

namespace qr::bench {

// Reads this rank's --input file. If any rank's file is invalid, every rank throws. Sets
// `options.dtype` from the files, unless the user gave one.
Array read_input(Options& options);

}  // namespace qr::bench
