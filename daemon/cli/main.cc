#include <fmt/format.h>

#include <CLI/CLI.hpp>

#include "daemon/cli/queries.h"
#include "daemon/cli/run.h"
#include "daemon/cli/tune.h"
#include "daemon/tuning_file.h"
#include "proto/attach.h"

namespace qr::cli {
namespace {

int report(const Error& failure) {
  fmt::print(stderr, "qreduce: {}\n", failure.message);
  return 1;
}

int finish(const Result<>& outcome) { return outcome ? 0 : report(outcome.error()); }

// They may stand before the command's name or after it.
void add_query_options(CLI::App& command, QueryOptions& options) {
  command.add_option("--runtime-dir", options.runtime_dir,
                     fmt::format("The daemon's folder [default: $QREDUCE_RUNTIME_DIR, else {}]",
                                 kSystemRuntimeDir));
  command.add_flag("--json", options.json, "Print JSON");
}

CLI::App& add_tune(CLI::App& app, TuneOptions& options) {
  CLI::App& tune = *app.add_subcommand("tune", "Measure this machine, and write a tuning file");
  options.file = daemon::default_tuning_file();
  tune.add_option("--tuning-file", options.file,
                  "Its other settings are kept [~/.config/qreduce/tuning.toml]")
      ->envname("QREDUCE_TUNING_FILE");
  tune.add_option("--world", options.worlds,
                  "Numbers of ranks, with commas [2, 4 and 8, as far as there are GPUs or cores]")
      ->delimiter(',');
  tune.add_option("--backend", options.backend, "cpu, cuda or hip [a GPU if there is one]")
      ->envname("QREDUCE_BACKEND");
  tune.add_option("--executor", options.executor, "inline or daemon [what a job would get]")
      ->envname("QREDUCE_EXECUTOR");
  tune.add_option("--link", options.link, "peer or host [what a job would get]")
      ->envname("QREDUCE_LINK");
  tune.add_flag("--verbose", options.verbose, "Print every measurement");
  return tune;
}

int main(int argc, char** argv) {
  CLI::App app("Runs jobs with qreduce, and looks after its daemon.", "qreduce");
  app.set_version_flag("--version", "qreduce " QR_RELEASE);
  app.require_subcommand(1);
  app.failure_message(CLI::FailureMessage::help);
  QueryOptions options{kSystemRuntimeDir};
  add_query_options(app, options);
  app.get_option("--runtime-dir")
      ->envname("QREDUCE_RUNTIME_DIR")
      ->description("The daemon's folder");

  std::vector<std::string> job;
  std::string log_level = "error";
  CLI::App& run_command = *app.add_subcommand(
      "run", "Run a job with a daemon of its own, and exit with the job's status");
  run_command
      .add_option("--log-level", log_level, "The daemon's: debug, info, warning, error or off")
      ->capture_default_str();
  std::string tuning_file;
  run_command.add_option("--tuning-file", tuning_file, "The daemon's: what `qreduce tune` wrote");
  run_command.footer("Usage in full: qreduce run [OPTIONS] -- COMMAND [ARGUMENT...]");

  CLI::App& status = *app.add_subcommand("status", "Show whether the daemon runs, and its load");
  add_query_options(status, options);
  CLI::App& groups = *app.add_subcommand("groups", "List your groups; all of them, for root");
  add_query_options(groups, options);

  CLI::App& topology = *app.add_subcommand("topology", "List the back ends and their GPUs");
  add_query_options(topology, options);

  AbortTarget target;
  CLI::App& abort = *app.add_subcommand("abort", "Fail a group: its ranks get QR_ABORTED");
  add_query_options(abort, options);
  CLI::App& which = *abort.add_option_group("group");
  which.add_option("group", target.group, "The group's name or id");
  which.add_option("--id", target.id, "The group's id");
  which.require_option(1);
  abort.add_option("--job", target.job, "The job, where several have a group of that name");
  abort.add_option("--reason", target.reason, "What the ranks are told");

  TuneOptions tune_options;
  const CLI::App& tune_command = add_tune(app, tune_options);

  // The job's words never reach the parser, which would give some of them a meaning.
  char** const end = argv + argc;
  char** const dashes = std::find_if(argv, end, [](std::string_view word) { return word == "--"; });
  const bool runs = std::find(argv, dashes, std::string_view("run")) != dashes;
  if (runs && dashes != end) job.assign(dashes + 1, end);
  CLI11_PARSE(app, runs ? static_cast<int>(dashes - argv) : argc, argv);

  if (status) return finish(show_status(options));
  if (groups) return finish(show_groups(options));
  if (topology) return finish(show_topology(options));
  if (abort) return finish(abort_group(options, target));
  if (tune_command) return finish(tune(tune_options));
  if (job.empty())
    return report({Status::kInvalidArgument, "say what to run: qreduce run -- COMMAND"});
  if (std::any_of(argv, dashes,
                  [](std::string_view word) { return word.starts_with("--runtime-dir"); })) {
    return report(
        {Status::kInvalidArgument, "run makes a folder of its own; leave out --runtime-dir"});
  }
  std::vector<std::string> daemon_arguments{"--log-level", log_level};
  if (!tuning_file.empty()) daemon_arguments.push_back("--tuning-file=" + tuning_file);
  const Result<int> code = run(job, daemon_arguments);
  return code ? *code : report(code.error());
}

}  // namespace
}  // namespace qr::cli

int main(int argc, char** argv) try {
  return qr::cli::main(argc, argv);
} catch (const std::exception& failure) {
  (void)std::fprintf(stderr, "qreduce: %s\n", failure.what());
  return 1;
}
