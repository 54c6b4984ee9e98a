// The way of a call from its arguments to an executor. It takes no lock and allocates nothing.
#include <algorithm>

#include "client/core/all_to_all_counts.h"
#include "client/core/communicator.h"
#include "proto/shared/staging.h"

namespace qr::client {

Error Communicator::refuse(Error reason) {
  ++refused_;
  return reason;
}

Result<BufferId> Communicator::locate(const Region& region, Place& place) const {
  auto next = buffers_.upper_bound(region.data);
  if (region.size_bytes == 0 || next == buffers_.begin()) return BufferId::kNone;
  const auto& [start, buffer] = *--next;
  const size_t offset =
      reinterpret_cast<uintptr_t>(region.data) - reinterpret_cast<uintptr_t>(start);
  if (offset >= buffer.size_bytes) return BufferId::kNone;
  if (region.size_bytes > buffer.size_bytes - offset) {
    return error(Status::kInvalidArgument,
                 "the {} ({} bytes at offset {}) runs past the end of its group buffer ({} bytes)",
                 region.role, region.size_bytes, offset, buffer.size_bytes);
  }
  place.parts = buffer.parts;
  place.offset = offset;
  return buffer.id;
}

Result<> Communicator::prepare(const qr_call& request, Arguments& arguments, void* stream) {
  QR_TRY(arguments.read(request));
  Task& task = arguments.task();
  Call& call = task.call;
  call.refused = refused_;
  const bool can_overflow = reduces(call.collective) && is_float(call.dtype) &&
                            call.op != Op::kMin && call.op != Op::kMax;
  call.saturate = can_overflow && (request.saturate != 0 || settings_.saturate);
  if (call.codec == Codec::kAuto) call.codec = automatic_codec(plan_, call);
  QR_TRY(check_policy(plan_, call));

  const BufferId in_buffer = QR_TRY(locate(arguments.regions()[0], task.in));
  const BufferId out_buffer = QR_TRY(locate(arguments.regions()[1], task.out));
  // Where some ranks lack a side, they could not agree on its buffer.
  if (!has_root(call.collective) && !call.is_unequal) {
    call.in_buffer = in_buffer;
    call.out_buffer = out_buffer;
  }
  return executor_->check(arguments.regions(), stream);
}

Result<> Communicator::submit(const qr_call& request, void* stream) {
  QR_TRY(check_not_finished());
  if (!device_->check_alive()) return status();
  if (request.collective == QR_PERMUTE) return permute(request, stream);
  if (request.collective == QR_DECLINE) return decline();
  Arguments arguments(rank_, plan_.world);
  if (const Result<> fit = prepare(request, arguments, stream); !fit) return refuse(fit.error());
  Task& task = arguments.task();
  if (control_->failed() || !announce(task, arguments.regions()[0].size_bytes)) {
    poison(task, stream);
    return status();
  }
  const Signature signature = sign(task.call);
  // A route takes as long to work out as a short call on the CPU to exchange.
  if (signature != routed_) route_ = route(plan_, task.call, task.call.in_group_buffers());
  routed_ = signature;
  task.route = route_;
  Result<> queued = execute(task, stream);
  if (queued || queued.error().status == Status::kDeclined) return queued;
  // Part of the call may be under way, so the peers cannot go on either.
  Failure failure = make_failure(queued.error().status, RankSet{1} << rank_,
                                 fmt::format("rank {}: {}", rank_, queued.error().message));
  failure.call = calls_;
  const Error first = control_->raise(failure);
  poison(task, stream);
  return first;
}

void Communicator::poison(const Task& task, void* stream) {
  store_release(control_->own().has_failed_call, 1);
  executor_->poison(task, stream);
}

// Counts the call, and settles unequal shares with the peers. False if the group has failed.
bool Communicator::announce(Task& task, uint64_t input_bytes) {
  const CountsExchange counts(*control_, ++calls_, unequal_calls_);
  if (task.call.is_unequal) counts.post(task);
  RankPage& own = control_->own();
  own.recent[calls_ % kRecentCalls] = sign(task.call);
  store_release(own.calls, calls_);
  store_release(own.bytes, bytes_ += input_bytes);
  if (is_lossy(task.call.codec)) {
    const uint64_t wire_bytes = task.call.count * task.call.in_shares(plan_.world) *
                                (2 * bits_of(task.call.codec) + 1) / 16;
    const uint64_t exact_bytes = task.call.size_bytes() * task.call.in_shares(plan_.world);
    store_release(own.saved_bytes, own.saved_bytes + exact_bytes - wire_bytes);
  }
  if (!task.call.is_unequal) return true;
  ++unequal_calls_;
  const Result<uint64_t> largest = counts.settle();
  if (largest) task.call.count = *largest;
  return static_cast<bool>(largest);
}

Result<> Communicator::execute(const Task& task, void* stream) {
  const Call& call = task.call;
  if (plan_.world == 1 && call.slabs != 0 && !is_lossy(call.codec)) {
    QR_TRY(executor_->run_alone(task, stream));
  } else if (plan_.executor == Executor::kDaemon) {
    QR_TRY(hand_off(task, stream));
  } else {
    return executor_->run(task, stream);
  }
  return call.norm != NormOutput::kNone ? executor_->normalize(task, stream) : Ok{};
}

Result<> Communicator::hand_off(const Task& task, void* stream) {
  const Call& call = task.call;
  const bool bounces = !call.in_group_buffers();
  const uint64_t piece_count = bounces ? bounce_count(plan_, call) : call.count;
  RankPage& own = control_->own();

  uint64_t first = 0;
  do {
    const Call piece = call.without_ends(std::min(piece_count, call.count - first));
    HandOff hand_off{++posted_, calls_, first * size_of(call.dtype), piece.size_bytes(), {}, {}};
    if (posted_ > kRequestSlots) QR_TRY(control_->await_daemon(posted_ - kRequestSlots, calls_));
    WorkRequest& slot = own.requests[(posted_ - 1) % kRequestSlots];
    slot.signature = sign(call);
    slot.in_offset = bounces ? 0 : task.in.offset;
    slot.out_offset = bounces ? bounce_out_offset(piece, plan_.world) : task.out.offset;
    slot.count = piece.count;
    // The watcher may still be reading that of the slot's last request.
    store_release(slot.call, calls_);
    if (bounces) {
      hand_off.in = bounce_.parts[rank_].get();
      hand_off.out = hand_off.in + slot.out_offset;
    }
    // Pairs with the executor's acquire: a request is whole before it is counted.
    store_release(own.posted, posted_);
    ring_doorbell(control_->page().daemon_doorbell);
    watcher_->time_request(posted_);
    QR_TRY(executor_->hand_off(task, hand_off, stream));
    first += piece.count;
  } while (first < call.count);
  return Ok{};
}

Result<> Communicator::decline() {
  if (plan_.backend != BackendKind::kCpu || plan_.executor != Executor::kInline) {
    return refuse(error(Status::kUnsupported, "only the CPU's inline executor can decline a call"));
  }
  Task task{};
  task.call.collective = Collective::kDecline;
  if (control_->failed() || !announce(task, 0)) return status();
  return executor_->run(task, nullptr);
}

Result<> Communicator::join_streams(std::span<void* const> streams) {
  return device_->check_alive() ? executor_->join_streams(streams) : status();
}

Result<> Communicator::synchronize(void* stream) {
  if (!device_->check_alive()) return status();
  Result<bool> idle = false;
  control_->await_device([&] { return !(idle = executor_->is_idle(stream)) || *idle; });
  return idle ? status() : idle.error();
}

// Peers know nothing of it, so it is not counted, and nor is its refusal.
Result<> Communicator::permute(const qr_call& request, void* stream) {
  Arguments arguments(rank_, plan_.world);
  const Permutation permutation = QR_TRY(arguments.read_permutation(request));
  Place unused;
  for (const Region& region : arguments.regions()) (void)QR_TRY(locate(region, unused));
  QR_TRY(executor_->check(arguments.regions(), stream));
  if (control_->failed()) return status();
  return permutation.size_bytes() != 0 ? executor_->permute(permutation, stream) : Ok{};
}

}  // namespace qr::client
