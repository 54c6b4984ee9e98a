#include <fmt/format.h>

#include <CLI/CLI.hpp>

#include "daemon/cli/assess.h"
#include "daemon/cli/doctor.h"
#include "daemon/cli/policies.h"
#include "daemon/cli/process.h"
#include "daemon/cli/queries.h"
#include "daemon/cli/run.h"
#include "daemon/cli/tune.h"
#include "daemon/cli/watch.h"
#include "daemon/planning/tuning_file.h"
#include "daemon/service/standard_streams.h"
#include "proto/base/error.h"
#include "proto/wire/attach.h"

namespace qr::cli {
namespace {

int report(const Error& failure) {
  (void)std::fprintf(stderr, "qreduce: %s\n", failure.message.c_str());
  return 1;
}

int finish(const Result<>& outcome) { return outcome ? 0 : report(outcome.error()); }

// Adds a subcommand. --runtime-dir and --json are accepted before or after its name.
CLI::App& add_query(CLI::App& app, const char* name, const char* purpose, QueryOptions& options,
                    bool has_json = true) {
  CLI::App& command = *app.add_subcommand(name, purpose);
  command.add_option("--runtime-dir", options.runtime_dir,
                     fmt::format("The daemon's folder [default: $QREDUCE_RUNTIME_DIR, else {}]",
                                 kSystemRuntimeDir));
  if (has_json) command.add_flag("--json", options.json, "Print JSON");
  return command;
}

void add_target(CLI::App& command, Target& target) {
  command.add_option("group", target.group, "The group's name or id");
  command.add_option("--id", target.id, "The group's id")->excludes("group");
  command.add_option("--job", target.job, "The job, where several have a group of that name");
}

CLI::App& add_remove_policy(CLI::App& app, QueryOptions& options, PolicyName& name) {
  CLI::App& command =
      add_query(app, "remove-policy", "Let later groups of a name choose for themselves", options);
  command.add_option("group", name.group, "The group's name");
  command.add_option("--job", name.job, "Its job token [none]");
  command.add_option("--uid", name.uid, "Its user [yours]");
  return command;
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

struct JobOptions {
  std::string log_level = "error";
  std::string tuning_file;
  bool with_mpi = false;
  bool with_nccl = false;
  std::vector<std::filesystem::path> preloads;
};

CLI::App& add_job(CLI::App& app, const char* name, const char* purpose, JobOptions& options) {
  CLI::App& command = *app.add_subcommand(name, purpose);
  command
      .add_option("--log-level", options.log_level,
                  "The daemon's: debug, info, warning, error or off")
      ->capture_default_str();
  command.add_option("--tuning-file", options.tuning_file,
                     "The daemon's: what `qreduce tune` wrote");
  command.add_flag("--mpi", options.with_mpi, "Preload the MPI drop-in");
  command.add_flag("--nccl", options.with_nccl, "Preload the NCCL drop-in");
  command
      .add_option("--preload", options.preloads, "Preload this: a drop-in built for another MPI")
      ->allow_extra_args(false);
  command.footer(fmt::format("Usage in full: qreduce {} [OPTIONS] -- COMMAND [ARGUMENT...]", name));
  return command;
}

CLI::App& add_assess(CLI::App& app, JobOptions& job, AssessOptions& options) {
  CLI::App& command = add_job(
      app, "assess", "Run a job exactly, and report what each codec would do to its calls", job);
  command.add_option("-o,--report", options.report, "Write this, with .json and .svg added")
      ->capture_default_str();
  command.add_flag("--json", options.json, "Print JSON in place of the table");
  command.add_option("--skip", options.skipped_calls, "Calls of each group to let pass first")
      ->check(CLI::NonNegativeNumber)
      ->capture_default_str();
  command.add_option("--calls", options.sampled_calls, "Calls of each group to sample")
      ->check(CLI::Range(1, 10'000))
      ->capture_default_str();
  command.add_option("--period", options.period, "Calls in a step [found from the calls]")
      ->check(CLI::Range(1, 10'000));
  return command;
}

// An assessed job is not changed for qreduce, so it gets the drop-ins unless some are named.
void choose_drop_ins(JobOptions& options, const std::filesystem::path& program) {
  if (options.with_mpi || options.with_nccl || !options.preloads.empty()) return;
  const std::string name = program.filename();
  options.with_mpi = name.starts_with("mpirun") || name.starts_with("mpiexec");
  options.with_nccl = true;
}

Job job_of(const JobOptions& options, std::vector<std::string> command) {
  Job job{std::move(command), {"--log-level", options.log_level}, options.preloads};
  if (!options.tuning_file.empty())
    job.daemon_arguments.push_back("--tuning-file=" + options.tuning_file);
  if (options.with_mpi) job.preloads.push_back(own_library("libqreduce_mpi.so"));
  if (options.with_nccl) job.preloads.push_back(own_library("libqreduce_nccl.so"));
  return job;
}

int main(int argc, char** argv) {
  CLI::App app("Runs jobs with qreduce, and looks after its daemon.", "qreduce");
  app.set_version_flag("--version", "qreduce " QR_RELEASE);
  app.require_subcommand(1);
  app.failure_message(CLI::FailureMessage::help);
  QueryOptions options{kSystemRuntimeDir};
  app.add_option("--runtime-dir", options.runtime_dir, "The daemon's folder")
      ->envname("QREDUCE_RUNTIME_DIR");
  app.add_flag("--json", options.json, "Print JSON");

  JobOptions job_options;
  const CLI::App& run_command =
      add_job(app, "run", "Run a job with a daemon of its own, and exit with the job's status",
              job_options);
  AssessOptions assess_options;
  const CLI::App& assess_command = add_assess(app, job_options, assess_options);

  const CLI::App& status =
      add_query(app, "status", "Show whether the daemon runs, and its load", options);
  const CLI::App& groups =
      add_query(app, "groups", "List your groups; all of them, for root", options);
  const CLI::App& topology = add_query(
      app, "topology", "List the back ends, their GPUs and the paths between those", options);
  CLI::App& doctor =
      add_query(app, "doctor", "Check this node, and say how to fix it", options, false);
  std::filesystem::path report_file;
  doctor.add_option("--report", report_file,
                    "Also write the findings and the topology to this file");

  TopOptions top_options;
  CLI::App& top =
      add_query(app, "top", "Show groups live, and the ranks that they wait for", options, false);
  top.add_option("-d,--interval", top_options.interval_seconds, "Seconds between two screens")
      ->check(CLI::Range(0.05, 3600.0))
      ->capture_default_str();
  top.add_option("-n,--count", top_options.count, "Screens to show [no end on a terminal, else 1]");

  Target target;
  CLI::App& inspect_command =
      add_query(app, "inspect", "Show each rank's last calls, and why a group waits", options);
  add_target(inspect_command, target);
  std::string reason;
  CLI::App& abort = add_query(app, "abort", "Fail a group: its ranks get QR_ABORTED", options);
  add_target(abort, target);
  abort.add_option("--reason", reason, "What the ranks are told");

  CLI::App& drain_command =
      add_query(app, "drain", "Let groups finish, and admit no more", options);
  bool resumes = false;
  bool waits = false;
  drain_command.add_flag("--resume", resumes, "Admit groups again");
  drain_command.add_flag("--wait", waits, "Return when the last rank has left")
      ->excludes("--resume");

  const CLI::App& reload_command =
      add_query(app, "reload", "Apply the config file; fail if the daemon cannot", options);
  const CLI::App& policies =
      add_query(app, "policies", "List the policies that were set over gRPC", options);
  PolicyName policy;
  const CLI::App& remove_command = add_remove_policy(app, options, policy);

  TuneOptions tune_options;
  const CLI::App& tune_command = add_tune(app, tune_options);

  // Hide the job's arguments, after "--", from the parser, which would interpret some of them.
  char** const end = argv + argc;
  char** const dashes = std::find_if(argv, end, [](std::string_view word) { return word == "--"; });
  CLI11_PARSE(app, static_cast<int>(dashes - argv), argv);
  std::vector<std::string> job;
  if ((run_command || assess_command) && dashes != end) {
    job.assign(dashes + 1, end);
  } else if (dashes != end) {
    CLI11_PARSE(app, argc, argv);
  }
  // Checked by hand, since the first parse does not see a group name that follows "--".
  if ((abort && abort.count("group") == 0 && !target.id) ||
      (remove_command && remove_command.count("group") == 0)) {
    return app.exit(CLI::RequiredError("The group"));
  }

  if (status) return finish(show_status(options));
  if (groups) return finish(show_groups(options));
  if (topology) return finish(show_topology(options));
  if (doctor) {
    const Result<bool> is_well = run_doctor(options.runtime_dir, report_file);
    return !is_well ? report(is_well.error()) : static_cast<int>(!*is_well);
  }
  if (top) return finish(show_top(options, top_options));
  if (inspect_command) return finish(inspect(options, target));
  if (abort) return finish(abort_group(options, target, reason));
  if (drain_command) return finish(drain(options, resumes, waits));
  if (reload_command) return finish(reload(options));
  if (policies) return finish(show_policies(options));
  if (remove_command) return finish(remove_policy(options, policy));
  if (tune_command) return finish(tune(tune_options));
  const char* const verb = assess_command ? "assess" : "run";
  if (job.empty())
    return report(error(Status::kInvalidArgument, "say what to run: qreduce {} -- COMMAND", verb));
  if (std::any_of(argv, dashes,
                  [](std::string_view word) { return word.starts_with("--runtime-dir"); })) {
    return report(error(Status::kInvalidArgument,
                        "{} makes a folder of its own; leave out --runtime-dir", verb));
  }
  if (assess_command) choose_drop_ins(job_options, job[0]);
  assess_options.json |= options.json;
  const Result<int> code = assess_command ? assess(job_of(job_options, job), assess_options)
                                          : run(job_of(job_options, job));
  return code ? *code : report(code.error());
}

}  // namespace
}  // namespace qr::cli

int main(int argc, char** argv) try {
  if (const qr::Result<> filled = qr::fill_closed_streams(); !filled)
    return qr::cli::report(filled.error());
  const int code = qr::cli::main(argc, argv);
  const qr::Result<> written = qr::flush_output();
  return written ? code : qr::cli::report(written.error());
} catch (const std::exception& failure) {
  return qr::cli::report({qr::Status::kOutOfMemory, qr::describe_exception(failure)});
}
