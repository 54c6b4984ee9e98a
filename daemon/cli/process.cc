#include "daemon/cli/process.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "proto/error.h"
#include "proto/names.h"

namespace qr::cli {

Result<pid_t> spawn(const std::vector<std::string>& command, Terminal terminal) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);
  const std::string complaint = fmt::format("qreduce: cannot run {}", in_quotes(command.front()));

  const pid_t child = fork();
  if (child < 0) return os_error(Status::kOutOfMemory, "cannot start {}", in_quotes(command[0]));
  if (child > 0) return child;

  sigset_t none;
  sigemptyset(&none);
  pthread_sigmask(SIG_SETMASK, &none, nullptr);
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  if (terminal == Terminal::kDetached) setsid();
  execvp(arguments[0], arguments.data());
  const int code = errno == ENOENT ? 127 : 126;
  perror(complaint.c_str());
  _exit(code);
}

std::filesystem::path sibling_program(const char* name) {
  return std::filesystem::read_symlink("/proc/self/exe").replace_filename(name);
}

std::filesystem::path own_library(const char* name) {
  return (sibling_program("..") / "lib" / name).lexically_normal();
}

int exit_code(int wait_status) {
  return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

}  // namespace qr::cli
