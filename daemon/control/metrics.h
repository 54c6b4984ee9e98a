// Serves Prometheus metrics. Anyone who reaches the port can read them, so they contain no
// user-supplied text, such as group names.
#pragma once

#include <memory>

#include "daemon/group/registry.h"

namespace qr::daemon {

class MetricsServer {
 public:
  MetricsServer(Registry& registry, Services& services)
      : registry_(registry), services_(services) {}

  // Empty while the server is off.
  const std::string& address() const { return address_; }
  // On failure, the server keeps serving at the old address.
  Result<> move_to(const std::string& address);

 private:
  Result<> start(const std::string& address);

  Registry& registry_;
  Services& services_;
  std::string address_;
  std::shared_ptr<void> server_;
};

}  // namespace qr::daemon
