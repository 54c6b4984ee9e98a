// What systemd hands the daemon, and wants to hear from it. All of it does nothing without systemd.
#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "proto/base/fd.h"
#include "proto/base/result.h"

namespace qr::daemon {

// Those that systemd does not listen on are empty.
struct Listeners {
  Fd attach;
  Fd control;
};
Result<Listeners> inherit_listeners();

void notify(const std::string& state);

// How often to say that the daemon is well.
std::optional<std::chrono::microseconds> watchdog_interval();

}  // namespace qr::daemon
