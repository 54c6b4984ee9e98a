// The way of a call from its arguments to an executor. It takes no lock and allocates nothing.
#include <algorithm>

#include "client/communicator.h"

namespace qr::client {
namespace {

bool overlap_in_part(const void* in, const void* out, size_t size_bytes) {
  const auto [low, high] =
      std::minmax({reinterpret_cast<uintptr_t>(in), reinterpret_cast<uintptr_t>(out)});
  return low != high && high - low < size_bytes;
}

}  // namespace

Error Communicator::refuse(Error reason) {
  ++refused_;
  return reason;
}

Result<Place> Communicator::locate(const void* data, size_t size_bytes, const char* role,
                                   BufferId& id) const {
  Place place;
  // The steps only read the input.
  place.data = static_cast<std::byte*>(const_cast<void*>(data));
  if (size_bytes == 0) return place;
  if (data == nullptr) return error(Status::kInvalidArgument, "the {} is NULL", role);

  auto next = buffers_.upper_bound(place.data);
  if (next == buffers_.begin()) return place;
  const auto& [start, buffer] = *--next;
  const size_t offset = reinterpret_cast<uintptr_t>(data) - reinterpret_cast<uintptr_t>(start);
  if (offset >= buffer.size_bytes) return place;
  if (size_bytes > buffer.size_bytes - offset) {
    return error(Status::kInvalidArgument,
                 "the {} ({} bytes at offset {}) runs past the end of its group buffer ({} bytes)",
                 role, size_bytes, offset, buffer.size_bytes);
  }
  id = buffer.id;
  place.parts = buffer.parts;
  place.offset = offset;
  return place;
}

Result<Task> Communicator::prepare(const qr_call& request, void* stream) {
  if (request.saturate > 1) {
    return error(Status::kInvalidArgument, "saturate is {}; it must be 0 or 1", request.saturate);
  }
  Task task{};
  Call& call = task.call;
  call.collective = QR_TRY(from_c<Collective>(request.collective, "the collective"));
  call.dtype = QR_TRY(from_c<Dtype>(request.dtype, "the dtype"));
  call.op = QR_TRY(from_c<Op>(request.op, "the op"));
  call.codec = QR_TRY(from_c<Codec>(request.codec, "the codec"));
  call.count = request.count;
  call.refused = refused_;
  const bool can_overflow = is_float(call.dtype) && call.op != Op::kMin && call.op != Op::kMax;
  call.saturate = can_overflow && (request.saturate != 0 || settings_.saturate);
  if (call.codec == Codec::kAuto) call.codec = automatic_codec(plan_, call);
  QR_TRY(validate(call));
  QR_TRY(check_policy(plan_, call));

  task.in = QR_TRY(locate(request.in, call.size_bytes(), "input", call.in_buffer));
  task.out = QR_TRY(locate(request.out, call.size_bytes(), "output", call.out_buffer));
  if (overlap_in_part(request.in, request.out, call.size_bytes())) {
    return error(Status::kInvalidArgument,
                 "the input and the output overlap; they must be the same or apart");
  }
  task.route = route(plan_, call, call.in_group_buffers());
  QR_TRY(engine_->check(task, stream));
  return task;
}

Result<> Communicator::submit(const qr_call& request, void* stream) {
  const Result<Task> task = prepare(request, stream);
  if (!task) return refuse(task.error());
  if (board_->failed()) {
    engine_->poison(*task, stream);
    return status();
  }
  store_release(board_->own().calls, ++calls_);
  store_release(board_->own().bytes, bytes_ += task->call.size_bytes());

  Result<> queued =
      plan_.executor == Executor::kInline ? engine_->run(*task, stream) : hand_off(*task, stream);
  if (queued) return queued;
  // Part of the call may be under way, so the peers cannot go on either.
  Failure failure = make_failure(queued.error().status, RankSet{1} << rank_,
                                 fmt::format("rank {}: {}", rank_, queued.error().message));
  failure.call = calls_;
  const Error first = board_->raise(failure);
  engine_->poison(*task, stream);
  return first;
}

Result<> Communicator::hand_off(const Task& task, void* stream) {
  const Call& call = task.call;
  const bool in_place = call.in_group_buffers();
  const size_t value_bytes = size_of(call.dtype);
  const uint64_t piece_count = in_place ? call.count : plan_.bounce_bytes / value_bytes;
  RankPage& own = board_->own();

  uint64_t first = 0;
  do {
    const uint64_t count = std::min(piece_count, call.count - first);
    const uint64_t ticket = ++posted_;
    if (ticket > kRequestSlots) QR_TRY(board_->await_daemon(ticket - kRequestSlots, calls_));
    own.requests[(ticket - 1) % kRequestSlots] = {sign(call), calls_, task.in.offset,
                                                  task.out.offset, count};
    // Pairs with the executor's acquire: a request is whole before it is counted.
    store_release(own.posted, ticket);
    ring(board_->page().daemon_bell);
    const size_t offset = first * value_bytes;
    QR_TRY(
        engine_->hand_off({ticket, calls_, call.dtype, count * value_bytes, task.in.data + offset,
                           task.out.data + offset, in_place ? nullptr : bounce_.parts[rank_].get()},
                          stream));
    first += count;
  } while (first < call.count);
  return Ok{};
}

}  // namespace qr::client
