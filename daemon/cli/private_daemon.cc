#include "daemon/cli/private_daemon.h"

#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>

#include "daemon/cli/process.h"
#include "proto/attach.h"
#include "proto/error.h"
#include "proto/names.h"
#include "proto/socket.h"

namespace qr::cli {
namespace {

using namespace std::chrono_literals;

constexpr auto kStartWithin = 30s;
constexpr auto kStopWithin = 10s;

}  // namespace

Result<std::unique_ptr<PrivateDaemon>> PrivateDaemon::start(std::vector<std::string> arguments,
                                                            const char* program) {
  // mkdtemp makes it private to this user.
  std::string folder =
      std::filesystem::absolute(std::filesystem::temp_directory_path()) / "qreduce-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) {
    return os_error(Status::kDenied, "cannot make the folder {}", in_quotes(folder));
  }
  auto daemon = std::make_unique<PrivateDaemon>(folder);
  // The node's config is for the node's daemon.
  if (std::ranges::count(arguments, "--config") == 0)
    arguments.insert(arguments.begin(), {"--config", ""});
  arguments.insert(arguments.begin(), {sibling_program(program), "--runtime-dir", folder});
  daemon->pid_ = QR_TRY(spawn(arguments, Terminal::kDetached));

  const Fd pidfd = open_pidfd(daemon->pid_);
  const auto deadline = std::chrono::steady_clock::now() + kStartWithin;
  while (!connect_to(daemon->folder_ / kAttachSocketName, SOCK_SEQPACKET, 1s)) {
    if (wait_readable(std::array{pidfd.get()}, 2ms) == 0 ||
        std::chrono::steady_clock::now() > deadline) {
      return error(Status::kNoDaemon, "qreduced did not start");
    }
  }
  return daemon;
}

PrivateDaemon::~PrivateDaemon() {
  if (pid_ > 0) {
    const Fd pidfd = open_pidfd(pid_);
    kill(pid_, SIGTERM);
    if (wait_readable(std::array{pidfd.get()}, kStopWithin) != 0) kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
}

}  // namespace qr::cli
