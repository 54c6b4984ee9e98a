// A real daemon, with threads as its CPU ranks.
#pragma once

#include <fstream>
#include <future>

#include "daemon/cli/private_daemon.h"
#include "tests/support/must.h"
#include "tests/support/outcome.h"

namespace qr::test {

class DaemonTest : public testing::Test {
 protected:
  using Ranks = std::vector<qreduce::Communicator>;

  const std::filesystem::path& folder() const { return daemon_->folder(); }

  qr_comm_options options(const char* job = "job") const {
    qr_comm_options options{};
    options.backend = QR_BACKEND_CPU;
    options.timeout_ms = 20'000;
    options.job = job;
    options.runtime_dir = folder().c_str();
    return options;
  }

  static Ranks join_all(const std::string& group, int world, const qr_comm_options& options) {
    std::vector<std::future<qreduce::Communicator>> joining(world);
    for (int rank = 0; rank < world; ++rank) {
      joining[rank] = std::async(std::launch::async, [&, rank] {
        return qreduce::Communicator(group, rank, world, options);
      });
    }
    Ranks ranks;
    for (auto& rank : joining) ranks.push_back(rank.get());
    return ranks;
  }

  // In place of the one that runs.
  void start_daemon(const std::string& config) {
    const std::filesystem::path file = folder() / "config.toml";
    std::ofstream(file) << config;
    daemon_ = must(cli::PrivateDaemon::start({"--log-level", "off", "--config", file}));
  }

 private:
  std::unique_ptr<cli::PrivateDaemon> daemon_ =
      must(cli::PrivateDaemon::start({"--log-level", "off"}));
};

}  // namespace qr::test
