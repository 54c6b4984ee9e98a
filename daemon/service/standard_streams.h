// Standard input, output and error, for both programs.
#pragma once

#include "proto/base/result.h"

namespace qr {

// If one is closed, the next socket or shared page would take its number, and get the output. This
// fills its place with a file that cannot be written.
Result<> fill_closed_streams();

// Fails if anything that was printed to standard output has been lost.
Result<> flush_output();

}  // namespace qr
