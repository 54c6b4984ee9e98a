// Tells the user when a group has fallen back to a slower plan.
#pragma once

#include <string_view>

#include "proto/wire/plan.h"

namespace qr::client {

// Prints each kind of fallback once per process. `probe_error` is why the peer link's probe failed,
// or empty.
void warn_of_fallback(const Plan& plan, std::string_view probe_error);

}  // namespace qr::client
