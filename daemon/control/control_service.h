#pragma once

#include <grpcpp/impl/service_type.h>

#include "daemon/group/registry.h"

namespace qr::daemon {

// The RPCs of proto/control.proto, as one user sees them.
std::unique_ptr<grpc::Service> make_control_service(Caller caller, Registry& registry,
                                                    Services& services, Clock::time_point started);

}  // namespace qr::daemon
