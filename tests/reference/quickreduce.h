// A model of QuickReduce's two-shot arithmetic: the accuracy that qreduce's codecs must beat.
#pragma once

#include <span>

#include "tests/support/bench.h"

namespace qr::test {

// Each input is quantized, the sum is kept in fp16, and that is quantized again. The result is f32.
Array quickreduce_sum(std::span<const Array> inputs, int bits);

}  // namespace qr::test
