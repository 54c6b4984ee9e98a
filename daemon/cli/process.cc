#include "daemon/cli/process.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "proto/base/error.h"
#include "proto/wire/names.h"

namespace qr::cli {

Result<pid_t> spawn(const std::vector<std::string>& command, Terminal terminal) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);
  const std::string complaint = fmt::format("qreduce: cannot run {}", in_quotes(command.front()));

  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child < 0) {
    return error(Status::kOutOfMemory, "cannot start {}: {}", in_quotes(command[0]),
                 errno == EAGAIN ? describe_thread_limits() : describe_errno(errno));
  }
  if (child > 0) return child;

  sigset_t none;
  sigemptyset(&none);
  if (sigprocmask(SIG_SETMASK, &none, nullptr) == 0 &&  // NOLINT(concurrency-mt-unsafe)
      prctl(PR_SET_PDEATHSIG, SIGTERM) == 0 && (terminal == Terminal::kShared || setsid() >= 0)) {
    // PR_SET_PDEATHSIG sends nothing if the parent died before the prctl().
    if (getppid() != parent) _exit(128 + SIGTERM);
    execvp(arguments[0], arguments.data());
  }
  const int code = errno == ENOENT ? 127 : 126;
  perror(complaint.c_str());
  _exit(code);
}

Result<> set_variable(const char* name, const std::string& value) {
  if (setenv(name, value.c_str(), 1) == 0) return Ok{};  // NOLINT(concurrency-mt-unsafe)
  return os_error(Status::kOutOfMemory, "cannot set {}", name);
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

Result<int> wait_for_exit(pid_t child) {
  int status = 0;
  if (TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0)
    return os_error(Status::kPeerLost, "cannot wait for process {}", child);
  return exit_code(status);
}

}  // namespace qr::cli
