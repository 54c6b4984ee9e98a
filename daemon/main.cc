#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include <CLI/CLI.hpp>

#include "daemon/daemon.h"

int main(int argc, char** argv) try {
  qr::daemon::Options options;
  std::string level = "info";
  CLI::App app("Owns the memory that qreduce's ranks share, and runs collectives for them.",
               "qreduced");
  app.set_version_flag("--version", "qreduced " QR_RELEASE);
  app.add_option("--runtime-dir", options.runtime_dir, "The folder for the daemon's sockets")
      ->envname("QREDUCE_RUNTIME_DIR")
      ->capture_default_str();
  app.add_option("--log-level", level, "What to write to standard error")
      ->transform(CLI::IsMember({"debug", "info", "warning", "error", "off"}, CLI::ignore_case))
      ->capture_default_str();
  CLI11_PARSE(app, argc, argv);

  spdlog::set_default_logger(spdlog::stderr_logger_mt("qreduced"));
  spdlog::set_level(spdlog::level::from_str(level));
  const qr::Result<> served = qr::daemon::serve(options);
  if (!served) fmt::print(stderr, "qreduced: {}\n", served.error().message);
  return served ? 0 : 1;
} catch (const std::exception& failure) {
  (void)std::fprintf(stderr, "qreduced: %s\n", failure.what());
  return 1;
}
