#include "client/mpi/node.h"

#include <array>
#include <cstdlib>

#include "client/mpi/process.h"

namespace qr::mpi {
namespace {

using namespace std::chrono_literals;

// All ranks are known to be joining, so only one that could not reach the daemon takes longer.
constexpr auto kJoinWithin = 30s;
constexpr uint32_t kProgressEveryUs = 50;

// Threads may call communicators in any order, which kernels that wait for each other may not.
std::mutex gpu_mutex;

}  // namespace

bool Group::submit(const qr_call& call) const {
  const qr_status status = qr_submit(comm, &call, QR_STREAM_PER_THREAD);
  if (status != QR_DECLINED) qreduce::check(status);
  return status == QR_OK;
}

void Group::wait() const {
  if (is_on_gpu) qreduce::check(qr_comm_synchronize(comm, QR_STREAM_PER_THREAD));
}

Node::Node(std::string name, int rank, int world, MPI_Comm progress)
    : name_(std::move(name)), rank_(rank), world_(world), progress_(progress) {
  cpu_ = join({});
}

int Node::on_wait(void* node) {
  const auto& self = *static_cast<Node*>(node);
  int found = 0;
  PMPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, self.progress_, &found, MPI_STATUS_IGNORE);
  return self.join_by_ && std::chrono::steady_clock::now() > *self.join_by_ ? 1 : 0;
}

qreduce::Communicator Node::join(Home home) {
  const std::string device = std::to_string(home.device);
  qr_comm_options options{};
  options.backend = home.backend;
  options.executor = home.is_gpu() ? QR_EXECUTOR_AUTO : QR_EXECUTOR_INLINE;
  options.device = device.c_str();
  // The name is unique, and the ranks of a spawned job have another token than their parents.
  options.job = "mpi";
  // MPI has no deadline, and a program may keep its ranks waiting for hours.
  // NOLINTNEXTLINE(concurrency-mt-unsafe)
  if (std::getenv("QREDUCE_TIMEOUT_MS") == nullptr) options.timeout_ms = UINT32_MAX;
  options.on_wait = on_wait;
  options.on_wait_context = this;
  options.on_wait_us = kProgressEveryUs;
  join_by_ = std::chrono::steady_clock::now() + kJoinWithin;
  qreduce::Communicator comm(name_ + (home.is_gpu() ? "-gpu" : ""), rank_, world_, options);
  join_by_.reset();
  return comm;
}

void Node::decline() const {
  if (const qr_status status = qr_decline(cpu_->get()); status != QR_DECLINED) {
    qreduce::check(status);
  }
}

bool Node::all_are_on_host(const Request& request) const {
  uint8_t has_gpu = request.objection == Way::kTaken && homes_of(request).has_gpu() ? 1 : 0;
  cpu_->all_reduce(&has_gpu, &has_gpu, 1, QR_U8, QR_MAX);
  return has_gpu == 0;
}

Node::Vote Node::take_vote(Way objection, Homes homes) {
  std::unique_lock turn(gpu_mutex, std::defer_lock);
  const bool suits_gpu = homes.in.is_gpu() && homes.in == homes.out &&
                         (!gpu_home_ || (gpu_ && *gpu_home_ == homes.in)) && turn.try_lock();
  std::array votes{static_cast<uint8_t>(objection), static_cast<uint8_t>(suits_gpu ? 0 : 1)};
  cpu_->all_reduce(votes.data(), votes.data(), votes.size(), QR_U8, QR_MAX);
  const bool all_suit = votes[1] == 0;
  if (all_suit && !gpu_home_) join_gpu(homes.in);
  if (!all_suit || !gpu_) turn = {};
  return {static_cast<Way>(votes[0]), std::move(turn)};
}

void Node::join_gpu(Home home) {
  gpu_home_ = home;
  std::string problem;
  try {
    gpu_ = join(home);
  } catch (const qreduce::Error& failure) {
    join_by_.reset();
    problem = failure.what();
  }
  int32_t first_without = gpu_ ? world_ : rank_;
  cpu_->all_reduce(&first_without, &first_without, 1, QR_I32, QR_MIN);
  if (first_without < world_) gpu_.reset();
  if (first_without == rank_) warn("copying GPU buffers through the host: " + problem);
}

void Node::abort() const {
  qr_comm_abort(cpu_->get());
  if (gpu_) qr_comm_abort(gpu_->get());
}

}  // namespace qr::mpi
