#pragma once

#include "daemon/service/acceptor.h"

namespace qr::daemon {

// Fails a connection's first RPC with RESOURCE_EXHAUSTED and the reason, then sends GOAWAY so that
// the client reconnects for later RPCs. Writes the HTTP/2 frames by hand, since gRPC would need the
// threads, memory or descriptors that have run out.
Refusal refuse_grpc_client(const Error& reason);

}  // namespace qr::daemon
