// The exact all-reduce, one value at a time, as docs/numbers.md defines it.
#pragma once

#include <span>

#include "client/tools/bench/reference/array.h"

namespace qr::bench {

Array exact_all_reduce(std::span<const Array> inputs, qr_op op, bool saturate = false);

}  // namespace qr::bench
