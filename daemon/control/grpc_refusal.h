#pragma once

#include "daemon/service/acceptor.h"

namespace qr::daemon {

// Ends a connection's first call with RESOURCE_EXHAUSTED and the reason, and asks the client to
// connect anew for others. It writes the HTTP/2 frames itself, since gRPC would need the threads,
// memory or descriptors that have run out.
Refusal refuse_grpc_client(const Error& reason);

}  // namespace qr::daemon
