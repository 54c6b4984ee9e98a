#pragma once

#include "client/tools/bench/options.h"
#include "client/tools/bench/reference/array.h"

namespace qr::bench {

// This rank's file of --input. If any rank's file is unfit, all throw.
// Sets the type to the files', unless one was asked for.
Array read_input(Options& options);

}  // namespace qr::bench
