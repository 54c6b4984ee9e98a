#include "client/core/settings.h"

#include <fmt/ranges.h>
#include <sched.h>

#include <charconv>
#include <limits>

#include "client/core/variables.h"

namespace qr::client {
namespace {

template <class Enum>
Result<Enum> choice(int32_t option, const char* option_name, const char* variable_name) {
  const std::string_view text = variable(variable_name);
  if (option != 0 || text.empty()) return from_c<Enum>(option, option_name);
  return parse<Enum>(text, variable_name);
}

template <class Number>
Result<Number> number(Number option, const char* variable_name) {
  const std::string_view text = variable(variable_name);
  if (option != 0 || text.empty()) return option;
  Number value = 0;
  const auto [end, problem] = std::from_chars(text.begin(), text.end(), value);
  if (problem == std::errc() && end == text.end()) return value;
  return error(Status::kInvalidArgument, "{} is {}; it must be a whole number from 0 to {}",
               variable_name, in_quotes(text), std::numeric_limits<Number>::max());
}

Result<bool> flag(uint32_t option, const char* option_name, const char* variable_name) {
  if (option > 1) {
    return error(Status::kInvalidArgument, "options.{} is {}; it must be 0 or 1", option_name,
                 option);
  }
  if (option == 1) return true;
  if (const std::optional<bool> value = switch_variable(variable_name)) return *value;
  return error(Status::kInvalidArgument, "{} is {}; the valid values are {}", variable_name,
               in_quotes(variable(variable_name)), fmt::join(kSwitchWords, ", "));
}

Result<SingleCopy> single_copy(uint32_t option) {
  constexpr const char* kName = "QREDUCE_SINGLE_COPY";
  static_assert(static_cast<int>(SingleCopy::kAuto) == QR_SINGLE_COPY_AUTO);
  if (option > QR_SINGLE_COPY_AUTO)
    return error(Status::kInvalidArgument, "options.single_copy is {}; it must be 0, 1 or 2",
                 option);
  if (option != 0) return static_cast<SingleCopy>(option);
  if (strcasecmp(std::string(variable(kName)).c_str(), "auto") == 0) return SingleCopy::kAuto;
  if (const std::optional<bool> is_on = switch_variable(kName))
    return *is_on ? SingleCopy::kOn : SingleCopy::kOff;
  return error(Status::kInvalidArgument, "{} is {}; the valid values are auto, {}", kName,
               in_quotes(variable(kName)), fmt::join(kSwitchWords, ", "));
}

Result<std::chrono::milliseconds> timeout(uint32_t option) {
  constexpr const char* kName = "QREDUCE_TIMEOUT_MS";
  uint32_t value = QR_TRY(number(option, kName));
  if (value == 0) value = variable(kName).empty() ? kDefaultTimeoutMs : kNoDeadlineMs;
  return std::chrono::milliseconds(value);
}

uint32_t cores_of_this_thread() {
  cpu_set_t cores;
  // It fails only on a machine that has more cores than the set can hold.
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : kMaxThreads;
}

std::string text(const char* option, const char* variable_name) {
  return std::string(option != nullptr && option[0] != '\0' ? option : variable(variable_name));
}

// The default job token has every launcher's id, since launchers nest, as torchrun under srun does.
std::string launcher_job() {
  std::string job;
  const auto add = [&](const char* launcher, const char* id, const char* detail) {
    if (variable(id).empty()) return;
    job += fmt::format("{}{}:{}", job.empty() ? "" : ",", launcher, variable(id));
    if (detail != nullptr && !variable(detail).empty()) job += fmt::format(".{}", variable(detail));
  };
  add("slurm", "SLURM_JOB_ID", "SLURM_STEP_ID");
  add("pmix", "PMIX_NAMESPACE", nullptr);
  // torchrun's id defaults to "none", so add the port, which two jobs on a node cannot share.
  add("torchrun", "TORCHELASTIC_RUN_ID", "MASTER_PORT");
  return job;
}

Result<LogLevel> log_level() {
  static constexpr std::array kLevels{"off", "warning", "error", "info"};
  const std::string_view level = variable("QREDUCE_LOG");
  if (level.empty()) return LogLevel::kWarning;
  return static_cast<LogLevel>(QR_TRY(find_name(kLevels, level, "QREDUCE_LOG")));
}

}  // namespace

Result<Settings> read_settings(const qr_comm_options& options) {
  Settings settings;
  GroupOptions& group = settings.group;
  group.backend =
      QR_TRY(choice<BackendKind>(options.backend, "options.backend", "QREDUCE_BACKEND"));
  group.executor =
      QR_TRY(choice<Executor>(options.executor, "options.executor", "QREDUCE_EXECUTOR"));
  group.link = QR_TRY(choice<LinkKind>(options.link, "options.link", "QREDUCE_LINK"));
  group.algorithm =
      QR_TRY(choice<Algorithm>(options.algorithm, "options.algorithm", "QREDUCE_ALGORITHM"));
  group.codec = QR_TRY(choice<Codec>(options.codec, "options.codec", "QREDUCE_CODEC"));
  if (group.codec == Codec::kAuto) group.codec = Codec::kExact;
  QR_TRY(validate(Call{.codec = group.codec}));
  if (options.codec_min_bytes != 0 || !variable(kCodecMinBytesVariable).empty()) {
    settings.codec_min_bytes =
        std::min(QR_TRY(number(options.codec_min_bytes, kCodecMinBytesVariable)), kNoLimit);
  }
  group.max_blocks = QR_TRY(number(options.max_blocks, "QREDUCE_MAX_BLOCKS"));
  settings.threads = std::max(QR_TRY(number(options.threads, "QREDUCE_THREADS")), 1U);
  if (settings.threads > kMaxThreads) {
    return error(Status::kInvalidArgument, "{} is {}; the limit is {}",
                 options.threads != 0 ? "options.threads" : "QREDUCE_THREADS", settings.threads,
                 kMaxThreads);
  }
  group.threads = static_cast<uint8_t>(std::min(settings.threads, cores_of_this_thread()));
  settings.single_copy = QR_TRY(single_copy(options.single_copy));

  settings.timeout = QR_TRY(timeout(options.timeout_ms));
  settings.on_wait = {options.on_wait, options.on_wait_context};
  if (options.on_wait != nullptr && options.on_wait_us != 0) {
    settings.on_wait.every = std::chrono::microseconds(options.on_wait_us);
  }
  settings.saturate = QR_TRY(flag(options.saturate, "saturate", "QREDUCE_SATURATE"));
  settings.orders_graphs =
      QR_TRY(flag(options.order_graphs, "order_graphs", "QREDUCE_ORDER_GRAPHS"));
  settings.uses_copy_engines =
      QR_TRY(flag(options.copy_engines, "copy_engines", "QREDUCE_COPY_ENGINES"));
  if (options.reserved != 0 || options.reserved_too != 0)
    return error(Status::kInvalidArgument, "options.reserved and reserved_too must be zero");

  settings.device = text(options.device, "QREDUCE_DEVICE");
  settings.job = text(options.job, "QREDUCE_JOB");
  if (settings.job.empty()) settings.job = launcher_job();
  if (settings.job.size() > kMaxJobBytes) {
    return error(Status::kInvalidArgument, "the job token has {} bytes; the limit is {}",
                 settings.job.size(), kMaxJobBytes);
  }
  settings.runtime_dir = text(options.runtime_dir, "QREDUCE_RUNTIME_DIR");
  if (settings.runtime_dir.empty()) settings.runtime_dir = kSystemRuntimeDir;
  settings.log = QR_TRY(log_level());
  settings.sampling = {variable(kSampleFolderVariable),
                       QR_TRY(number(uint64_t{0}, kSkippedCallsVariable)),
                       QR_TRY(number(uint64_t{0}, kSampledCallsVariable))};
  return settings;
}

}  // namespace qr::client
