#include "daemon/cli/run.h"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <boost/algorithm/string/classification.hpp>
#include <boost/algorithm/string/split.hpp>
#include <csignal>
#include <cstdlib>

#include "daemon/cli/process.h"
#include "proto/base/error.h"
#include "proto/wire/names.h"

namespace qr::cli {
namespace {

// The new LD_PRELOAD: `libraries` go after the user's entries, but before any NCCL or RCCL, whose
// symbols would otherwise win.
Result<std::string> preload_list(const std::vector<std::filesystem::path>& libraries) {
  const char* const inherited = std::getenv("LD_PRELOAD");  // NOLINT(concurrency-mt-unsafe)
  std::vector<std::string> list;
  if (inherited != nullptr) boost::split(list, std::string_view(inherited), boost::is_any_of(" :"));
  std::erase(list, "");
  auto place = std::ranges::find_if(list, [](const std::filesystem::path& entry) {
    const std::string file = entry.filename();
    return file.starts_with("libnccl.") || file.starts_with("librccl.");
  });
  for (const std::filesystem::path& library : libraries) {
    const std::string path = std::filesystem::absolute(library);
    if (access(path.c_str(), R_OK) != 0) {
      return os_error(Status::kUnsupported, "cannot preload {}", in_quotes(path));
    }
    if (path.find_first_of(" :") != std::string::npos) {
      return error(Status::kUnsupported, "cannot preload {}: LD_PRELOAD allows no space or colon",
                   in_quotes(path));
    }
    place = list.insert(place, path) + 1;
  }
  return fmt::format("{}", fmt::join(list, ":"));
}

sigset_t handled_signals() {
  sigset_t handled;
  sigemptyset(&handled);
  for (const int number : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2}) {
    sigaddset(&handled, number);
  }
  return handled;
}

}  // namespace

Result<std::unique_ptr<PrivateDaemon>> start_daemon_for(const Job& job) {
  const sigset_t handled = handled_signals();
  // If our parent ignored SIGCHLD, the job's exit status would be thrown away.
  if (pthread_sigmask(SIG_BLOCK, &handled, nullptr) != 0 ||
      std::signal(SIGCHLD, SIG_DFL) == SIG_ERR) {
    return os_error(Status::kUnsupported, "cannot set up signals");
  }
  return PrivateDaemon::start(job.daemon_arguments);
}

Result<int> run(const Job& job) { return run(job, *QR_TRY(start_daemon_for(job))); }

Result<int> run(const Job& job, const PrivateDaemon& daemon) {
  QR_TRY(set_variable("QREDUCE_RUNTIME_DIR", daemon.folder()));
  const std::string preloaded = QR_TRY(preload_list(job.preloads));
  if (!job.preloads.empty()) QR_TRY(set_variable("LD_PRELOAD", preloaded));
  const pid_t child = QR_TRY(spawn(job.command, Terminal::kShared));

  const sigset_t handled = handled_signals();
  for (int status = 0;;) {
    const pid_t ended = waitpid(child, &status, WNOHANG);
    if (ended < 0) return os_error(Status::kPeerLost, "cannot wait for the job");
    if (ended == child) return exit_code(status);
    siginfo_t signal{};
    if (sigwaitinfo(&handled, &signal) < 0 || signal.si_signo == SIGCHLD) continue;
    // The job already got the terminal's signals, and mpirun treats a second one as "kill now".
    const bool from_keyboard = signal.si_code == SI_KERNEL && signal.si_signo != SIGHUP;
    if (!from_keyboard && kill(child, signal.si_signo) != 0)
      std::perror("qreduce: cannot pass a signal on to the job");
  }
}

}  // namespace qr::cli
