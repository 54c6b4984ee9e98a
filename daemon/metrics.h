// Serves Prometheus metrics. Anyone who reaches the port can read them, so they hold no user's
// text.
#pragma once

#include <memory>

#include "daemon/registry.h"

namespace qr::daemon {

// It serves for as long as the pointer lives.
Result<std::shared_ptr<void>> serve_metrics(const std::string& address, Registry& registry,
                                            Services& services);

}  // namespace qr::daemon
