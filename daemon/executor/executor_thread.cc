#include "daemon/executor/executor_thread.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "kernels/select/task.h"
#include "proto/base/error.h"
#include "proto/base/polling.h"
#include "proto/shared/staging.h"
#include "proto/wire/names.h"

namespace qr::daemon {
namespace {

using std::chrono::nanoseconds;
using namespace std::chrono_literals;

constexpr nanoseconds kLongestGpuNap = 500ms;

Result<std::byte*> checked_address(const MappedBuffer& buffer, int rank, uint64_t offset,
                                   uint64_t size_bytes) {
  if (offset > buffer.part_bytes || size_bytes > buffer.part_bytes - offset) {
    return error(Status::kInvalidArgument,
                 "rank {} asked the daemon for {} bytes at offset {} of a buffer of {}", rank,
                 size_bytes, offset, buffer.part_bytes);
  }
  return buffer.parts[rank].get() + offset;
}

}  // namespace

ExecutorThread::ExecutorThread(const Plan& plan, std::shared_ptr<ControlBlock> control,
                               std::unique_ptr<DaemonExecutor> executor, MappedBuffer bounce,
                               std::map<BufferId, MappedBuffer> buffers, FairShare& shares,
                               std::vector<Tenant> tenants)
    : plan_(plan),
      control_(std::move(control)),
      executor_(std::move(executor)),
      bounce_(std::move(bounce)),
      shares_(shares),
      tenants_(std::move(tenants)),
      buffers_(std::move(buffers)),
      thread_(std::async(std::launch::async, [this] {
        try {
          run();
        } catch (const std::exception& failure) {
          control_->raise(make_failure(Status::kOutOfMemory, 0, "the daemon is out of memory"));
          spdlog::error("event=exhausted cause={}", in_quotes(describe_exception(failure)));
        }
      })) {}

// A rank can overwrite the doorbell, so keep ringing until the thread has ended.
ExecutorThread::~ExecutorThread() {
  stopping_ = true;
  do {
    wake_sleepers(control_->page().daemon_doorbell);
  } while (thread_.wait_for(10ms) != std::future_status::ready);
}

void ExecutorThread::add_buffer(BufferId id, MappedBuffer buffer) {
  const std::scoped_lock lock(buffers_mutex_);
  buffers_[id] = std::move(buffer);
}

void ExecutorThread::remove_buffer(BufferId id) {
  const std::scoped_lock lock(buffers_mutex_);
  buffers_.erase(id);
}

Result<MappedBuffer> ExecutorThread::find_buffer(BufferId id) {
  const std::scoped_lock lock(buffers_mutex_);
  const auto found = buffers_.find(id);
  if (found != buffers_.end()) return found->second;
  return error(Status::kInvalidArgument, "the group has no buffer {}", static_cast<uint32_t>(id));
}

void ExecutorThread::run() {
  const bool on_cpu = plan_.backend == BackendKind::kCpu;
  const uint64_t done = load_acquire(control_->page().rank(0).done) & ~kReleased;
  for (uint64_t ticket = done + 1; await(&RankPage::posted, ticket, true); ++ticket) {
    const Result<Work> work = take_requests(ticket);
    if (work && !await(&RankPage::ready, ticket, on_cpu)) return;
    if (const Result<> ran = work ? run_in_turn(work->task, tenants_) : work.error(); !ran) {
      control_->raise(make_failure(ran.error().status, 0, ran.error().message));
      return;
    }
    for (int rank = 0; rank < control_->world(); ++rank) {
      RankPage& page = control_->page().rank(rank);
      // Pairs with the rank's wait on `done`: the output is written before it is counted.
      std::atomic_ref(page.done).fetch_add(1, std::memory_order_release);
      ring_doorbell(page.doorbell);
    }
  }
}

Result<> ExecutorThread::run_in_turn(const GroupTask& task, std::span<const Tenant> tenants) {
  if (!tenants.empty()) {
    const FairShare::Turn turn(shares_, tenants[0]);
    return run_in_turn(task, tenants.subspan(1));
  }
  // The ranks may have given up meanwhile, and be using their buffers again.
  QR_TRY(control_->status());
  QR_TRY(executor_->run(task));
  // Or they gave up during the run, and changed what it was reading. A peer that has yet to look
  // must not take that result for good. The fence keeps those reads ahead of this check.
  std::atomic_thread_fence(std::memory_order_acquire);
  return control_->status();
}

// Waits until every rank's `counter` reaches `ticket`. False if the group has failed or is ending.
// `rung` says that the counter's writer rings the doorbell, which a GPU cannot do.
bool ExecutorThread::await(uint64_t RankPage::* counter, uint64_t ticket, bool rung) {
  const auto over = [&] { return stopping_ || control_->failed(); };
  const auto news = [&] { return control_->behind(counter, ticket) == 0 || over(); };
  for (const auto start = Clock::now(); !spin_until(news);) {
    const nanoseconds waited = Clock::now() - start;
    // If yielding is too costly, sleep at once: this thread may be occupying a rank's core.
    const nanoseconds polls_for = rung ? nanoseconds(kPollFor) : kPollGpuFor;
    if (waited < polls_for && Core::of_this_thread().try_yield()) continue;
    sleep_until(control_->page().daemon_doorbell, news,
                rung ? 1h : std::min(waited / kNapFraction, kLongestGpuNap));
  }
  return !over();
}

Result<ExecutorThread::Work> ExecutorThread::take_requests(uint64_t ticket) {
  std::vector<WorkRequest> requests(plan_.world);
  for (int rank = 0; rank < control_->world(); ++rank) {
    requests[rank] = control_->page().rank(rank).requests[(ticket - 1) % kRequestSlots];
  }
  // Keeps the compiler from reading the page again in place of the copy.
  std::atomic_signal_fence(std::memory_order_seq_cst);

  const WorkRequest& first = requests[0];
  for (int rank = 1; rank < control_->world(); ++rank) {
    if (requests[rank].signature != first.signature || requests[rank].count != first.count) {
      return control_->raise(
          make_mismatch(first.call, 0, first.signature, rank, requests[rank].signature));
    }
  }

  Work work{{}, bounce_, bounce_};
  const Call& call = work.task.call = read_signature(first.signature).piece_of(first.count);
  QR_TRY(validate(call, plan_.world));
  QR_TRY(check_policy(plan_, call));
  if (call.in_group_buffers()) {
    work.in = QR_TRY(find_buffer(call.in_buffer));
    work.out = QR_TRY(find_buffer(call.out_buffer));
  }
  for (int rank = 0; rank < control_->world(); ++rank) {
    const WorkRequest& request = requests[rank];
    work.task.in.push_back(QR_TRY(checked_address(
        work.in, rank, request.in_offset, call.size_bytes() * call.in_shares(plan_.world))));
    work.task.out.push_back(QR_TRY(checked_address(
        work.out, rank, request.out_offset, call.size_bytes() * call.out_shares(plan_.world))));
  }
  for (int rank = 0; call.has_feedback && is_lossy(call.codec) && rank < control_->world();
       ++rank) {
    work.task.carries.push_back(
        QR_TRY(checked_address(bounce_, rank, bounce_carry_offset(call, plan_.world),
                               call.size_bytes() * call.in_shares(plan_.world))));
  }
  const auto has_like_rows = [&](const WorkRequest& other) {
    return other.row_length == first.row_length;
  };
  if (has_column_scales(plan_) && std::ranges::all_of(requests, has_like_rows))
    work.task.row_length = scaled_row_length(call, first.row_length, plan_.world);
  work.task.route = route(plan_, call, true);
  if (plan_.backend != BackendKind::kCpu) {
    const bool is_refined = !work.task.carries.empty() || work.task.row_length != 0;
    work.task.kernel = kernel_for(call, plan_.world, work.task.route, Fusion::kNone, is_refined);
  }
  return work;
}

}  // namespace qr::daemon
