// Socket activation, status notifications and the watchdog. Without systemd, these do nothing.
#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "proto/base/fd.h"
#include "proto/base/result.h"

namespace qr::daemon {

// A socket that systemd did not pass is empty.
struct Listeners {
  Fd attach;
  Fd control;
};
Result<Listeners> inherit_listeners();

void notify(const std::string& state);

// How often to send the watchdog's keep-alive; empty if there is no watchdog.
std::optional<std::chrono::microseconds> watchdog_interval();

}  // namespace qr::daemon
