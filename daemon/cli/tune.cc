#include "daemon/cli/tune.h"

#include <fmt/ranges.h>

#include <csignal>
#include <thread>

#include "daemon/cli/control_client.h"
#include "daemon/cli/private_daemon.h"
#include "daemon/cli/process.h"
#include "daemon/cli/tune_ranks.h"
#include "daemon/cli/tune_search.h"
#include "daemon/planning/tuning_file.h"
#include "proto/base/error.h"
#include "proto/wire/control_tuning.h"
#include "proto/wire/names.h"

namespace qr::cli {
namespace {

using Stub = ControlClient::Stub;

struct Machine {
  BackendKind backend = BackendKind::kCpu;
  int gpus = 0;
};

Result<Machine> find_machine(const ControlClient& client, BackendKind wanted) {
  const api::Topology topology = QR_TRY(client.call(&Stub::GetTopology));
  for (const api::Topology::Backend& backend : topology.backends()) {
    const BackendKind kind = QR_TRY(parse<BackendKind>(backend.name(), "a back end"));
    if (wanted == BackendKind::kAuto ? backend.gpus().empty() : wanted != kind) continue;
    if (!backend.problem().empty()) return Error{Status::kUnsupported, backend.problem()};
    return Machine{kind, backend.gpus_size()};
  }
  return Machine{};
}

std::vector<int> usual_worlds(const Machine& machine) {
  const int devices =
      machine.gpus > 0 ? machine.gpus : static_cast<int>(std::thread::hardware_concurrency());
  std::vector<int> worlds{2};
  for (int world = 4; world <= std::min(devices, 8); world *= 2) worlds.push_back(world);
  return worlds;
}

// Redrawn in place on a terminal, and written once for each world anywhere else.
void show_progress(int world, int step) {
  const bool done = step == kSearchSteps;
  if (!done && isatty(STDERR_FILENO) == 0) return;
  fmt::print(stderr, "\r{:2} ranks [{:#<{}}{:.<{}}]{}", world, "", step, "", kSearchSteps - step,
             done ? "\n" : "");
}

// Blocked, and polled between measurements, so that an interrupted run still ends its ranks and
// removes the daemon's folder.
constexpr std::array kStopSignals{SIGINT, SIGTERM};

void defer_stop_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : kStopSignals) sigaddset(&signals, number);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

Result<> check_stop_signals() {
  sigset_t pending;
  sigpending(&pending);
  for (const int number : kStopSignals) {
    if (sigismember(&pending, number) == 1) return error(Status::kAborted, "interrupted");
  }
  return Ok{};
}

// Tunes one world size. Each candidate tuning is timed in a new group.
class Session {
 public:
  Session(const ControlClient& client, const TuneOptions& options, int world)
      : client_(client), options_(options), world_(world) {}

  Result<> tune(const Machine& machine, daemon::TuningTable& table) {
    QR_TRY(ranks_.start(machine.backend, machine.gpus, world_));
    const Tuning start = QR_TRY(time(nullptr, {})).granted;
    const Found found =
        QR_TRY(search(start, [&](const Tuning& tuning, std::span<const Trial> trials) {
          return time(&tuning, trials);
        }));
    show_progress(world_, kSearchSteps);

    const daemon::Setting setting{
        machine.backend,
        ranks_.model(),
        QR_TRY(parse<Executor>(plan_.executor(), "the executor")),
        QR_TRY(parse<LinkKind>(plan_.link(), "the link")),
        static_cast<uint32_t>(world_),
        static_cast<uint32_t>(machine.gpus > 0 ? ceil_div(world_, machine.gpus) : 0)};
    table[setting] = found.tuning;
    fmt::print(
        "{} ranks, {} back end, {} executor, {} link: the defaults take {:.0f} % longer on "
        "average, "
        "{:.0f} % at most\n",
        world_, plan_.backend(), plan_.executor(), plan_.link(), 100 * (found.mean_gain - 1),
        100 * (found.largest_gain - 1));
    return Ok{};
  }

 private:
  Result<Timed> time(const Tuning* tuning, std::span<const Trial> trials) {
    QR_TRY(check_stop_signals());
    show_progress(world_, std::min(step_++, kSearchSteps - 1));
    api::CreateGroupRequest request;
    request.set_name(fmt::format("{}-{}", world_, step_));
    request.set_job(kTuningJob);
    request.set_world(world_);
    request.mutable_policy()->set_executor(options_.executor);
    request.mutable_policy()->set_link(options_.link);
    if (tuning != nullptr) *request.mutable_policy()->mutable_tuning() = to_message(*tuning);
    api::GetGroupRequest created;
    created.set_id(QR_TRY(client_.call(&Stub::CreateGroup, request)).id());

    std::vector<double> times = QR_TRY(ranks_.time_us(request.name(), trials));
    plan_ = QR_TRY(client_.call(&Stub::GetGroup, created)).plan();
    if (options_.verbose) {
      fmt::print("{}\n  us: {:.1f}\n", plan_.tuning().ShortDebugString(), fmt::join(times, " "));
    }
    return Timed{from_message(plan_.tuning()), std::move(times)};
  }

  const ControlClient& client_;
  const TuneOptions& options_;
  const int world_;
  TuningRanks ranks_;
  api::Plan plan_;
  int step_ = 0;
};

}  // namespace

Result<> tune(const TuneOptions& options) {
  const BackendKind wanted = QR_TRY(parse<BackendKind>(options.backend, "--backend"));
  (void)QR_TRY(parse<Executor>(options.executor, "--executor"));
  (void)QR_TRY(parse<LinkKind>(options.link, "--link"));
  if (options.file.empty())
    return error(Status::kInvalidArgument, "HOME is not set; name a file with --tuning-file");
  daemon::TuningTable table = QR_TRY(daemon::read_tuning_file(options.file, false));

  defer_stop_signals();
  const auto daemon = QR_TRY(PrivateDaemon::start({"--log-level", "error", "--no-tuning-file"}));
  QR_TRY(set_variable("QREDUCE_RUNTIME_DIR", daemon->folder()));
  for (const char* wish :
       {"QREDUCE_EXECUTOR", "QREDUCE_LINK", "QREDUCE_ALGORITHM", "QREDUCE_MAX_BLOCKS"}) {
    unsetenv(wish);  // NOLINT(concurrency-mt-unsafe): no thread has started
  }
  const ControlClient client = QR_TRY(ControlClient::connect(daemon->folder()));
  const Machine machine = QR_TRY(find_machine(client, wanted));
  const std::vector<int> worlds = options.worlds.empty() ? usual_worlds(machine) : options.worlds;
  for (const int world : worlds) QR_TRY(validate_place(kTuningJob, 0, world, machine.backend));

  // Write once before measuring, so that an unwritable file fails early.
  if (const Result<> written = daemon::write_tuning_file(options.file, table); !written) {
    return error(written.error().status, "{}; name another file with --tuning-file",
                 written.error().message);
  }
  for (const int world : worlds) {
    QR_TRY(Session(client, options, world).tune(machine, table));
    QR_TRY(daemon::write_tuning_file(options.file, table));
  }
  fmt::print("wrote {}; a daemon reads it when it starts\n", in_quotes(options.file.native()));
  return Ok{};
}

}  // namespace qr::cli
