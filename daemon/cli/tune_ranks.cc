#include "daemon/cli/tune_ranks.h"

#include <fcntl.h>
#include <sys/socket.h>

#include <algorithm>

#include "daemon/cli/process.h"
#include "proto/base/error.h"
#include "proto/base/socket.h"
#include "proto/base/text_field.h"
#include "proto/wire/names.h"

namespace qr::cli {

TuningRanks::~TuningRanks() {
  sockets_.clear();
  // Ignore exit codes: the ranks have reported any failure over their sockets.
  for (const pid_t pid : pids_) (void)wait_for_exit(pid);
}

Result<> TuningRanks::start(BackendKind backend, int gpus, int world) {
  for (int rank = 0; rank < world; ++rank) {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
      return os_error(Status::kOutOfMemory, "cannot make a socket");
    }
    sockets_.emplace_back(ends[0]);
    const Fd inherited(ends[1]);
    if (fcntl(inherited.get(), F_SETFD, 0) != 0)
      return os_error(Status::kUnsupported, "cannot hand a socket to a rank");
    pids_.push_back(QR_TRY(spawn(
        {sibling_program("qreduce-tune-rank"), std::to_string(inherited.get()), name(backend),
         std::to_string(rank % std::max(gpus, 1)), std::to_string(rank), std::to_string(world)},
        Terminal::kShared)));
  }
  return Ok{};
}

Result<std::vector<double>> TuningRanks::time_us(const std::string& group,
                                                 std::span<const Trial> trials) {
  TrialOrder order{};
  write_text(order.group, group);
  order.count = static_cast<uint32_t>(trials.size());
  std::ranges::copy(trials, order.trials);
  std::vector<int> awaited;
  for (const Fd& socket : sockets_) {
    if (!send_message(socket, order))
      return os_error(Status::kPeerLost, "cannot reach rank {} of the measurement", awaited.size());
    awaited.push_back(socket.get());
  }

  // Read reports in order of arrival, since the first error causes the rest. The ranks' own
  // timeouts bound the wait.
  std::vector<double> times(trials.size());
  for (size_t left = sockets_.size(); left > 0; --left) {
    const int rank = wait_readable(awaited, kForever);
    const Result<Packet> packet = receive_packet(sockets_.at(rank));
    if (!packet) return error(Status::kPeerLost, "rank {} of the measurement has exited", rank);
    awaited[rank] = -1;
    const auto report = packet->as<TrialReport>();
    if (report.status != Status::kOk) {
      return error(report.status, "rank {}: {}", rank, read_text(report.text));
    }
    if (rank == 0) model_ = read_text(report.model);
    for (size_t i = 0; i < times.size(); ++i) times[i] = std::max(times[i], report.times_us[i]);
  }
  return times;
}

}  // namespace qr::cli
