// Standard input, output and error, for both qreduced and the qreduce command.
#pragma once

#include "proto/base/result.h"

namespace qr {

// Opens /dev/null, read-only, in place of any closed standard stream. Otherwise the next socket or
// memfd would take that descriptor number, and receive the output.
Result<> fill_closed_streams();

// Fails if anything that was printed to standard output has been lost.
Result<> flush_output();

}  // namespace qr
