#include "daemon/daemon.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <sys/file.h>
#include <sys/resource.h>

#include <csignal>

#include "daemon/attach_server.h"
#include "daemon/control_server.h"
#include "daemon/log.h"
#include "daemon/metrics.h"
#include "daemon/systemd.h"
#include "proto/error.h"
#include "proto/names.h"
#include "proto/socket.h"

namespace qr::daemon {
namespace {

// The lock ends with the process, so the sockets of a killed daemon can be replaced safely.
Result<Fd> claim(const std::filesystem::path& folder) {
  std::error_code problem;
  std::filesystem::create_directories(folder, problem);
  if (problem) {
    return error(Status::kDenied, "cannot make the runtime folder {}: {}",
                 in_quotes(folder.native()), problem.message());
  }
  Fd lock(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!lock) return os_error(Status::kDenied, "cannot open {}", in_quotes(folder.native()));
  if (flock(lock.get(), LOCK_EX | LOCK_NB) != 0) {
    return error(Status::kDenied, "another qreduced is using {}; stop it or choose another folder",
                 in_quotes(folder.native()));
  }
  return lock;
}

// Each rank costs two descriptors, and each part of a GPU buffer one.
void raise_descriptor_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

class Daemon {
 public:
  explicit Daemon(const Options& options)
      : options_(options),
        services_{Planner(options.first_counter), {}, {}, options.load_backend, {}} {}

  // Takes all of the config, or none. But any user can take the port before the daemon starts, and
  // that must not keep it from starting.
  Result<> configure(bool is_starting = false) {
    Config config = QR_TRY(read_config(options_.config));
    if (config.metrics_address != metrics_address_) {
      const Result<> moved = move_metrics(config.metrics_address);
      if (!moved && !is_starting) return moved;
      if (!moved) spdlog::error("event=no_metrics cause={}", in_quotes(moved.error().message));
    }
    spdlog::set_level(spdlog::level::from_str(config.log_level));
    services_.planner.adopt_measurements(config.measured);
    services_.quotas.adopt(config.quotas);
    spdlog::info("event=configured tuned_settings={} metrics={}", config.measured.size(),
                 metrics_ ? metrics_address_ : "off");
    return Ok{};
  }

  Result<> listen(Listeners inherited) {
    // In this order, so that a daemon whose attach socket answers is wholly ready.
    QR_TRY(
        control_.listen({options_.runtime_dir / kControlSocketName, std::move(inherited.control)}));
    return attach_.listen({options_.runtime_dir / kAttachSocketName, std::move(inherited.attach)});
  }

  // It takes the way of a joining rank, so a daemon that hangs there is restarted.
  bool is_well(std::chrono::milliseconds within) {
    (void)registry_.find({0}, GroupId{});
    const Result<Fd> socket =
        connect_to(options_.runtime_dir / kAttachSocketName, SOCK_SEQPACKET, within);
    if (!socket) return false;
    send_message(*socket, Preamble{});
    return wait_readable(std::array{socket->get()}, within) == 0;
  }

 private:
  // The old server goes first, since the new one may need its port.
  Result<> move_metrics(const std::string& address) {
    metrics_.reset();
    const auto moved = address.empty() ? metrics_ : serve_metrics(address, registry_, services_);
    if (moved) {
      metrics_ = *moved;
      metrics_address_ = address;
      return Ok{};
    }
    if (const std::string old = std::exchange(metrics_address_, ""); !old.empty())
      (void)move_metrics(old);
    return moved.error();
  }

  const Options& options_;
  Services services_;
  Registry registry_{services_};
  ControlServer control_{registry_, services_};
  AttachServer attach_{registry_, services_.quotas};
  std::string metrics_address_;
  std::shared_ptr<void> metrics_;
};

void reload(Daemon& daemon) {
  notify("RELOADING=1");
  const Result<> taken = daemon.configure();
  if (!taken) spdlog::error("event=kept_old_config cause={}", in_quotes(taken.error().message));
  notify(taken ? "READY=1\nSTATUS="
               : "READY=1\nSTATUS=Kept the old settings: " + taken.error().message);
}

void serve_until_stopped(Daemon& daemon, const sigset_t& signals) {
  const auto interval = watchdog_interval();
  const auto every_us = interval.value_or(std::chrono::seconds(1)).count();
  const timespec every{every_us / 1'000'000, every_us % 1'000'000 * 1000};
  for (;;) {
    if (interval && daemon.is_well(std::chrono::ceil<std::chrono::milliseconds>(*interval)))
      notify("WATCHDOG=1");
    const int received = sigtimedwait(&signals, nullptr, interval ? &every : nullptr);
    if (received == SIGHUP) reload(daemon);
    if (received == SIGTERM || received == SIGINT) return;
  }
}

}  // namespace

Result<> serve(const Options& options) {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGHUP, SIGINT, SIGTERM}) sigaddset(&signals, number);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  (void)std::signal(SIGPIPE, SIG_IGN);
  raise_descriptor_limit();

  Listeners inherited = QR_TRY(inherit_listeners());
  const Fd lock = QR_TRY(claim(options.runtime_dir));
  const Log log(options.logs_to_journal);
  Daemon daemon(options);
  QR_TRY(daemon.configure(true));
  QR_TRY(daemon.listen(std::move(inherited)));
  spdlog::info("event=serving version={} folder={}", QR_RELEASE,
               in_quotes(options.runtime_dir.native()));
  notify("READY=1");
  serve_until_stopped(daemon, signals);
  notify("STOPPING=1");
  spdlog::info("event=stopping");
  return Ok{};
}

}  // namespace qr::daemon
