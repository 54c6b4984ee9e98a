#include "client/adapters/mpi/node.h"

#include <array>
#include <chrono>

#include "client/adapters/mpi/process.h"
#include "client/adapters/mpi/report.h"
#include "client/core/variables.h"

namespace qr::mpi {
namespace {

// All ranks are known to be joining, so a join takes longer only if one cannot reach the daemon. It
// is counted in calls of on_wait, which a join makes once per millisecond while the process runs.
constexpr int kJoinWithinMs = 30'000;
constexpr uint32_t kProgressEveryUs = 50;

// Drives MPI's progress engine. With more ranks than cores MPI yields in a probe, and an unrelated
// busy process then keeps the core for a whole time slice. So probing pauses after a slow probe.
void make_progress(MPI_Comm comm) {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::microseconds kSlowProbe{700};
  constexpr std::chrono::milliseconds kLongestPause{50};
  constexpr int kPauseFactor = 10;
  thread_local Clock::time_point paused_until;
  const Clock::time_point before = Clock::now();
  if (before < paused_until) return;
  int found = 0;
  PMPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &found, MPI_STATUS_IGNORE);
  if (const Clock::duration taken = Clock::now() - before; taken > kSlowProbe)
    paused_until = before + taken + std::min<Clock::duration>(taken * kPauseFactor, kLongestPause);
}

// One GPU call at a time. Threads may use communicators in any order, but kernels that wait for
// their peers need the same order on all ranks.
std::mutex gpu_mutex;

uint64_t quantized_calls(qr_comm* comm) {
  qr_comm_info info{};
  info.struct_size = sizeof info;
  qreduce::check(qr_comm_get_info(comm, &info));
  return info.quantized_calls;
}

}  // namespace

bool Group::submit(const qr_call& call) const {
  const uint64_t quantized = is_reporting_codec ? quantized_calls(comm) : 0;
  const qr_status status = qr_submit(comm, &call, QR_STREAM_PER_THREAD);
  if (status != QR_DECLINED) qreduce::check(status);
  if (is_reporting_codec && status == QR_OK && quantized_calls(comm) != quantized)
    mark_call_as_quantized();
  return status == QR_OK;
}

void Group::wait() const {
  if (is_on_gpu) qreduce::check(qr_comm_synchronize(comm, QR_STREAM_PER_THREAD));
}

Node::Node(std::string name, int rank, int world, MPI_Comm progress)
    : name_(std::move(name)), rank_(rank), world_(world), progress_(progress) {
  cpu_ = join_cpu(name_);
}

int Node::on_wait(void* node) {
  const auto& self = *static_cast<Node*>(node);
  make_progress(self.progress_);
  return self.gives_up_ && self.gives_up_() ? 1 : 0;
}

qreduce::Communicator Node::join(const std::string& name, Home home,
                                 std::function<bool()> gives_up) {
  const std::string device = std::to_string(home.device);
  qr_comm_options options{};
  options.backend = home.backend;
  options.executor = home.is_gpu() ? QR_EXECUTOR_AUTO : QR_EXECUTOR_INLINE;
  options.device = device.c_str();
  // The name is unique, and the ranks of a spawned job have another token than their parents.
  options.job = "mpi";
  options.timeout_ms = drop_in_timeout_ms();
  options.on_wait = on_wait;
  options.on_wait_context = this;
  options.on_wait_us = kProgressEveryUs;
  // On by default, as in MPI. If the variable is set, the library reads it.
  options.single_copy = variable(kSingleCopyVariable).empty() ? QR_SINGLE_COPY_AUTO : 0;
  gives_up_ = std::move(gives_up);
  try {
    qreduce::Communicator comm(name, rank_, world_, options);
    gives_up_ = nullptr;
    return comm;
  } catch (...) {
    gives_up_ = nullptr;
    throw;
  }
}

qreduce::Communicator Node::join_cpu(const std::string& name) {
  return join(name, {}, [waited_ms = 0]() mutable { return ++waited_ms > kJoinWithinMs; });
}

void Node::decline() const {
  if (const qr_status status = qr_decline(cpu_->get()); status != QR_DECLINED) {
    qreduce::check(status);
  }
}

Way Node::poll(Way objection) const {
  if (objection != Way::kTaken) {
    decline();
  } else if (const qr_status status = qr_barrier(cpu_->get(), nullptr); status != QR_DECLINED) {
    qreduce::check(status);
    return Way::kTaken;
  }
  cpu_->all_reduce(&objection, &objection, 1, QR_U8, QR_MAX);
  return objection;
}

Node::Vote Node::take_vote(Way objection, Homes homes) {
  std::unique_lock turn(gpu_mutex, std::defer_lock);
  const bool suits_gpu = homes.in.is_gpu() && homes.in == homes.out &&
                         (!gpu_home_ || (gpu_ && *gpu_home_ == homes.in)) && turn.try_lock();
  const bool was_reset = gpu_ && gpu_->status() == QR_DEVICE_ERROR;
  std::array<uint8_t, 3> votes{static_cast<uint8_t>(objection), !suits_gpu, was_reset};
  cpu_->all_reduce(votes.data(), votes.data(), votes.size(), QR_U8, QR_MAX);
  const bool all_suit = votes[1] == 0;
  if (votes[2] != 0) {
    gpu_.reset();
    gpu_home_.reset();
  }
  if (all_suit && !gpu_home_ && votes[0] == 0) join_gpu(homes.in);
  if (!all_suit || !gpu_) turn = {};
  return {static_cast<Way>(votes[0]), std::move(turn)};
}

void Node::join_gpu(Home home) {
  gpu_home_ = home;
  std::string problem;
  bool is_cause = false;
  const std::string name = name_ + "-gpu" + std::to_string(++gpu_joins_);
  try {
    // Starting a GPU may take minutes, so the join has no deadline. Instead, a rank that fails
    // aborts this CPU group, which ends the others' joins.
    const qreduce::Communicator meeting = join_cpu(name + "-meeting");
    try {
      gpu_ = join(name, home, [&] { return meeting.status() != QR_OK; });
    } catch (const qreduce::Error&) {
      meeting.abort();
      throw;
    }
  } catch (const qreduce::Error& failure) {
    problem = failure.what();
    is_cause = failure.status() != QR_ABORTED;
  }
  // Pick the rank that warns: one whose own join failed, ahead of those that were only aborted.
  int32_t first_without = gpu_ ? 2 * world_ : rank_ + (is_cause ? 0 : world_);
  cpu_->all_reduce(&first_without, &first_without, 1, QR_I32, QR_MIN);
  if (first_without == 2 * world_) return;
  gpu_.reset();
  if (first_without % world_ == rank_) warn("copying GPU buffers through the host: " + problem);
}

bool Node::has_failed() const {
  return cpu_->status() != QR_OK || (gpu_ && gpu_->status() == QR_MISMATCH);
}

void Node::abort() const {
  qr_comm_abort(cpu_->get());
  if (gpu_) qr_comm_abort(gpu_->get());
}

}  // namespace qr::mpi
