#include "client/adapters/nccl/batch.h"

#include <algorithm>
#include <utility>

#include "client/adapters/nccl/launch_order.h"
#include "client/adapters/nccl/real.h"
#include "client/adapters/nccl/report.h"

namespace qr::nccl {
namespace {

Code pass_on(const Request& call) {
  count_call(false);
  const auto [collective, send, receive, count, type, operation, comm, stream] = call;
  if (collective == QR_ALL_GATHER)
    return QR_REAL(ncclAllGather, send, receive, count, type, comm, stream);
  if (collective == QR_ALL_REDUCE) {
    return QR_REAL(ncclAllReduce, send, receive, count, type, operation, comm, stream);
  }
  return QR_REAL(ncclReduceScatter, send, receive, count, type, operation, comm, stream);
}

Code run(const Request& request, const std::shared_ptr<ShadowComm>& shadow) {
  const std::optional<Code> code = shadow ? shadow->run(request) : std::nullopt;
  if (!code) return pass_on(request);
  count_call(true);
  return *code;
}

}  // namespace

Batch& Batch::of_this_thread() {
  thread_local Batch batch;
  return batch;
}

Code Batch::serve(const Request& request) {
  if (is_from_real()) return pass_on(request);
  std::shared_ptr<ShadowComm> shadow = shadow_of(request.comm);
  note_stream(request.comm, request.stream);
  if (!is_open() || !shadow || !shadow->wants(request)) return run(request, shadow);
  held_.push_back({request, std::move(shadow)});
  return Code::kSuccess;
}

void Batch::note_stream(Comm comm, Stream stream) {
  if (!is_open() || is_from_real()) return;
  auto known = std::ranges::find(streams_, comm, &Streams::comm);
  if (known == streams_.end()) known = streams_.insert(known, {comm, {}});
  if (std::ranges::count(known->all, stream) == 0) known->all.push_back(stream);
}

Code Batch::close() {
  if (is_from_real() || !is_open() || --depth_ != 0) return QR_REAL(ncclGroupEnd);
  return std::exchange(*this, {}).launch();
}

// Nothing runs. The held calls go to NCCL, so the estimate is NCCL's own.
Code Batch::simulate(void* estimate) {
  if (!is_from_real() && is_open() && --depth_ == 0) {
    for (const Held& held : std::exchange(held_, {})) pass_on(held.request);
    streams_.clear();
  }
  return QR_REAL(ncclGroupSimulateEnd, estimate);
}

Code Batch::launch() const {
  Code first_error = Code::kSuccess;
  const auto note = [&](Code code) {
    if (first_error == Code::kSuccess) first_error = code;
  };
  // Match NCCL, where a group's calls on one communicator are one kernel: it waits for all their
  // streams, and all those streams wait for it.
  const auto join_streams = [&](auto join) {
    for (const auto& [comm, streams] : streams_) {
      if (streams.size() < 2) continue;
      const auto held = std::ranges::find(held_, comm, [](auto& one) { return one.request.comm; });
      if (held != held_.end()) note(((*held->shadow).*join)(streams));
    }
  };

  std::vector<Caller> callers;
  callers.reserve(held_.size());
  for (const auto& [request, shadow] : held_) callers.push_back({shadow->name(), request.comm});
  // qreduce's calls go first: NCCL may launch its own from another thread, and all ranks need the
  // same order.
  join_streams(&ShadowComm::join_streams);
  for (const size_t call : launch_order(callers))
    note(run(held_[call].request, held_[call].shadow));
  join_streams(&ShadowComm::join_streams);
  const Code code = QR_REAL(ncclGroupEnd);
  join_streams(code == Code::kInProgress ? &ShadowComm::join_streams_when_ready
                                         : &ShadowComm::join_streams);
  settle(inits_, code);
  return first_error != Code::kSuccess ? first_error : code;
}

}  // namespace qr::nccl
