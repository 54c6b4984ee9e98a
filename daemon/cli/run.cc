#include "daemon/cli/run.h"

#include <sys/wait.h>

#include <csignal>
#include <cstdlib>

#include "daemon/cli/private_daemon.h"
#include "daemon/cli/process.h"

namespace qr::cli {

Result<int> run(const std::vector<std::string>& command,
                std::vector<std::string> daemon_arguments) {
  sigset_t handled;
  sigemptyset(&handled);
  for (const int number : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2}) {
    sigaddset(&handled, number);
  }
  pthread_sigmask(SIG_BLOCK, &handled, nullptr);
  // If our parent ignored it, the job's exit status would be thrown away.
  (void)std::signal(SIGCHLD, SIG_DFL);

  const auto daemon = QR_TRY(PrivateDaemon::start(std::move(daemon_arguments)));
  setenv("QREDUCE_RUNTIME_DIR", daemon->folder().c_str(), 1);  // NOLINT(concurrency-mt-unsafe)
  const pid_t job = QR_TRY(spawn(command, Terminal::kShared));

  int status = 0;
  while (waitpid(job, &status, WNOHANG) == 0) {
    siginfo_t signal{};
    if (sigwaitinfo(&handled, &signal) < 0 || signal.si_signo == SIGCHLD) continue;
    // The job has had the keyboard's signals already, and mpirun takes a second as "kill now".
    const bool from_keyboard = signal.si_code == SI_KERNEL && signal.si_signo != SIGHUP;
    if (!from_keyboard) kill(job, signal.si_signo);
  }
  return exit_code(status);
}

}  // namespace qr::cli
