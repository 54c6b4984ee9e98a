#include "daemon/systemd.h"

#include <fcntl.h>
#include <systemd/sd-daemon.h>

#include "proto/error.h"

namespace qr::daemon {

Result<Listeners> inherit_listeners() {
  Listeners listeners;
  const int end = SD_LISTEN_FDS_START + sd_listen_fds(1);
  for (int fd = SD_LISTEN_FDS_START; fd < end; ++fd) {
    const bool is_attach = sd_is_socket(fd, AF_UNIX, SOCK_SEQPACKET, 1) > 0;
    Fd& listener = is_attach ? listeners.attach : listeners.control;
    if (listener || (!is_attach && sd_is_socket(fd, AF_UNIX, SOCK_STREAM, 1) <= 0)) {
      return error(Status::kInvalidArgument,
                   "the socket unit must have one ListenSequentialPacket and one ListenStream, "
                   "each with a path");
    }
    fcntl(fd, F_SETFL, O_NONBLOCK);
    listener.reset(fd);
  }
  return listeners;
}

void notify(const std::string& state) { sd_notify(0, state.c_str()); }

std::optional<std::chrono::microseconds> watchdog_interval() {
  uint64_t limit_us = 0;
  if (sd_watchdog_enabled(0, &limit_us) <= 0) return std::nullopt;
  return std::chrono::microseconds(limit_us / 3);
}

}  // namespace qr::daemon
