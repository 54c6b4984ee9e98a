#include "daemon/cli/assess.h"

#include <fstream>

#include "daemon/cli/assess_report.h"
#include "daemon/cli/output.h"
#include "daemon/cli/process.h"
#include "proto/base/error.h"
#include "proto/base/quoting.h"

namespace qr::cli {
namespace {

Result<> write_report(std::filesystem::path path, const char* suffix, const std::string& text) {
  std::ofstream file(path += suffix);
  if (file << text << std::flush) return Ok{};
  return os_error(Status::kDenied, "cannot write {}", in_quotes(path.native()));
}

Result<> report(const std::filesystem::path& folder, const AssessOptions& options) {
  std::vector<Assessment> groups;
  for (const SampledGroup& group : QR_TRY(try_codecs(folder)))
    groups.push_back(sum_up(group, options.period));
  if (groups.empty()) {
    return error(Status::kInvalidArgument,
                 "the job made no call{} that a codec could serve. Those are sums, averages and "
                 "all-gathers of 256 or more floats, through qreduce's library, backend or "
                 "drop-ins; add --mpi if a script starts mpirun",
                 options.skipped_calls != 0 ? " after those skipped" : "");
  }
  const std::string json = QR_TRY(format_json(as_json(groups)));
  fmt::print("{}", options.json ? json : as_table(groups));
  QR_TRY(write_report(options.report, ".json", json));
  QR_TRY(write_report(options.report, ".svg", as_plot(groups)));
  fmt::print(stderr, "qreduce: wrote {0}.json and {0}.svg\n", printable(options.report.native()));
  return Ok{};
}

}  // namespace

Result<int> assess(const Job& job, const AssessOptions& options) {
  // Before the job, which may take long.
  const std::filesystem::path parent = std::filesystem::absolute(options.report).parent_path();
  if (access(parent.c_str(), W_OK) != 0)
    return os_error(Status::kDenied, "cannot write a report in {}", in_quotes(parent.native()));

  const auto daemon = QR_TRY(start_daemon_for(job));
  const std::filesystem::path folder = daemon->folder() / "samples";
  std::filesystem::create_directory(folder);
  QR_TRY(set_variable(kSampleFolderVariable, folder));
  QR_TRY(set_variable(kSkippedCallsVariable, std::to_string(options.skipped_calls)));
  QR_TRY(set_variable(kSampledCallsVariable, std::to_string(options.sampled_calls)));
  const int code = QR_TRY(run(job, *daemon));
  const Result<> reported = report(folder, options);
  // A job that failed has said why, and its code matters more.
  if (code == 0) QR_TRY(reported);
  return code;
}

}  // namespace qr::cli
