#include "daemon/service/systemd.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <systemd/sd-daemon.h>

#include <mutex>

#include "daemon/service/spare_descriptor.h"
#include "proto/base/error.h"
#include "proto/wire/names.h"

namespace qr::daemon {

Result<Listeners> inherit_listeners() {
  Listeners listeners;
  const int count = sd_listen_fds(1);
  if (count < 0)
    return error(Status::kInvalidArgument, "cannot take systemd's sockets: {}",
                 describe_errno(-count));
  const int end = SD_LISTEN_FDS_START + count;
  for (int fd = SD_LISTEN_FDS_START; fd < end; ++fd) {
    const bool is_attach = sd_is_socket(fd, AF_UNIX, SOCK_SEQPACKET, 1) > 0;
    Fd& listener = is_attach ? listeners.attach : listeners.control;
    if (listener || (!is_attach && sd_is_socket(fd, AF_UNIX, SOCK_STREAM, 1) <= 0)) {
      return error(Status::kInvalidArgument,
                   "the socket unit must have one ListenSequentialPacket and one ListenStream, "
                   "each with a path");
    }
    if (fcntl(fd, F_SETFL, O_NONBLOCK) != 0)
      return os_error(Status::kInvalidArgument, "cannot take systemd's sockets");
    listener.reset(fd);
  }
  return listeners;
}

void notify(const std::string& state) {
  // sd_notify opens a socket each time, and the watchdog must be fed even at the descriptor limit.
  static std::mutex mutex;
  static SpareDescriptor spare;
  const std::scoped_lock lock(mutex);
  spare.give_up();
  const int outcome = sd_notify(0, state.c_str());
  if (outcome != 0) spare.take();
  if (outcome < 0)
    spdlog::error("event=cannot_notify cause={}", in_quotes(describe_errno(-outcome)));
}

std::optional<std::chrono::microseconds> watchdog_interval() {
  uint64_t limit_us = 0;
  if (sd_watchdog_enabled(0, &limit_us) <= 0) return std::nullopt;
  return std::chrono::microseconds(limit_us / 3);
}

}  // namespace qr::daemon
