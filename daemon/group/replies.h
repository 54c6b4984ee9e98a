// Sends the attach socket's replies, each in the layout that its rank's library reads.
#pragma once

#include <span>

#include "proto/base/fd.h"
#include "proto/wire/attach.h"

namespace qr::daemon {

// The plan's version decides the layout. After a failure errno has the cause.
bool send_reply(const Fd& socket, Reply reply, std::span<const int> fds = {});

// Ends the connection in both directions, which wakes the rank and the thread that serves it.
void hang_up(const Fd& socket);

// Hangs up if the refusal cannot be sent, so that the rank does not wait.
void send_refusal(const Fd& socket, const Error& reason);

}  // namespace qr::daemon
