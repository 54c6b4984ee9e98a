#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "daemon/cli/private_daemon.h"

namespace qr::cli {

struct Job {
  std::vector<std::string> command;
  std::vector<std::string> daemon_arguments;
  std::vector<std::filesystem::path> preloads;
};

// From then on, this process's signals wait for run() to pass them to the job.
Result<std::unique_ptr<PrivateDaemon>> start_daemon_for(const Job& job);

// These return the command's exit code. The second is `qreduce run`.
Result<int> run(const Job& job, const PrivateDaemon& daemon);
Result<int> run(const Job& job);

}  // namespace qr::cli
