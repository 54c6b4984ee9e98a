#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include <CLI/CLI.hpp>

#include "daemon/daemon.h"
#include "daemon/tuning_file.h"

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
  options.tuning_file = qr::daemon::default_tuning_file();
  const CLI::Option* const named =
      app.add_option("--tuning-file", options.tuning_file,
                     "What `qreduce tune` wrote [~/.config/qreduce/tuning.toml, if it exists]")
          ->envname("QREDUCE_TUNING_FILE");
  bool untuned = false;
  app.add_flag("--no-tuning-file", untuned, "Use the built-in defaults");
  CLI11_PARSE(app, argc, argv);
  if (untuned) options.tuning_file.clear();
  options.tuning_file_required = *named && !untuned;

  spdlog::set_default_logger(spdlog::stderr_logger_mt("qreduced"));
  spdlog::set_level(spdlog::level::from_str(level));
  const qr::Result<> served = qr::daemon::serve(options);
  if (!served) fmt::print(stderr, "qreduced: {}\n", served.error().message);
  return served ? 0 : 1;
} catch (const std::exception& failure) {
  (void)std::fprintf(stderr, "qreduced: %s\n", failure.what());
  return 1;
}
