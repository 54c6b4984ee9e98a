#include "daemon/daemon.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <sys/file.h>
#include <sys/resource.h>

#include <csignal>

#include "daemon/attach_server.h"
#include "daemon/control_server.h"
#include "proto/error.h"
#include "proto/names.h"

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

}  // namespace

Result<> serve(const Options& options) {
  sigset_t stop_signals;
  sigemptyset(&stop_signals);
  sigaddset(&stop_signals, SIGTERM);
  sigaddset(&stop_signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &stop_signals, nullptr);
  (void)std::signal(SIGPIPE, SIG_IGN);
  raise_descriptor_limit();

  const TuningTable measured =
      QR_TRY(read_tuning_file(options.tuning_file, options.tuning_file_required));
  if (!measured.empty()) {
    spdlog::info("read {} settings from {}", measured.size(),
                 in_quotes(options.tuning_file.native()));
  }
  const Fd lock = QR_TRY(claim(options.runtime_dir));
  Services services{Planner(measured, options.first_counter), {}, options.load_backend};
  Registry registry(services);
  ControlServer control(registry, services);
  AttachServer attach(registry);
  // In this order, so that a daemon whose attach socket answers is wholly ready.
  QR_TRY(control.listen(options.runtime_dir / kControlSocketName));
  QR_TRY(attach.listen(options.runtime_dir / kAttachSocketName));
  spdlog::info("qreduced {} is serving in {}", QR_RELEASE, in_quotes(options.runtime_dir.native()));

  int received = 0;
  sigwait(&stop_signals, &received);
  spdlog::info("stopping");
  return Ok{};
}

}  // namespace qr::daemon
