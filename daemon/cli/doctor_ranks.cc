#include "daemon/cli/doctor_ranks.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <csignal>
#include <fstream>
#include <optional>
#include <random>

#include "daemon/cli/process.h"
#include "proto/base/error.h"
#include "proto/base/fd.h"

namespace qr::cli {

Result<std::vector<std::string>> run_check(const char* check,
                                           const std::filesystem::path& runtime_dir,
                                           const std::string& backend,
                                           const std::vector<std::string>& devices) {
  const std::string group = fmt::format("doctor-{}", std::random_device()());
  const Fd answers(memfd_create("answers", 0));
  if (!answers || fcntl(answers.get(), F_SETFL, O_APPEND) != 0)
    return os_error(Status::kOutOfMemory, "cannot make a memfd");
  std::vector<Result<pid_t>> ranks;
  ranks.reserve(devices.size());
  for (const std::string& device : devices) {
    ranks.push_back(spawn(
        {sibling_program("qreduce-doctor-rank"), std::to_string(answers.get()), runtime_dir, group,
         backend, device, std::to_string(ranks.size()), std::to_string(devices.size()), check},
        Terminal::kShared));
  }
  std::optional<Error> failure;
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    const Result<int> code = ranks[rank] ? wait_for_exit(*ranks[rank]) : ranks[rank].error();
    if (!code) {
      failure = code.error();
    } else if (*code == 128 + SIGALRM) {
      failure = error(Status::kTimeout, "rank {} hung", rank);
    } else if (*code != 0 && !failure) {
      failure = error(Status::kDeviceError, "rank {} ended with status {}", rank, *code);
    }
  }

  std::vector<std::string> lines;
  std::ifstream text(fmt::format("/proc/self/fd/{}", answers.get()));
  for (std::string line; std::getline(text, line); lines.push_back(line)) {
    // Report the first error that a rank wrote: later ones are its consequences.
    if (failure && line.starts_with("rank")) return Error{failure->status, line};
  }
  if (failure) return *failure;
  return lines;
}

}  // namespace qr::cli
