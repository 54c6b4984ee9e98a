#include "client/adapters/nccl/batch.h"

#include <algorithm>
#include <map>
#include <thread>
#include <utility>

#include "client/adapters/nccl/alone.h"
#include "client/adapters/nccl/launch_order.h"
#include "client/adapters/nccl/real.h"
#include "client/adapters/nccl/report.h"
#include "proto/base/quiet_thread.h"

namespace qr::nccl {
namespace {

Code call_nccl(const Request& call) {
  const auto [collective, send, receive, count, type, operation, comm, stream, root, receives] =
      call;
  if (receives) return QR_REAL(ncclRecv, receive, count, type, root, comm, stream);
  if (!collective) return QR_REAL(ncclSend, send, count, type, root, comm, stream);
  switch (*collective) {
    case QR_ALL_GATHER:
      return QR_REAL(ncclAllGather, send, receive, count, type, comm, stream);
    case QR_ALL_REDUCE:
      return QR_REAL(ncclAllReduce, send, receive, count, type, operation, comm, stream);
    case QR_BROADCAST:
      return QR_REAL(ncclBroadcast, send, receive, count, type, root, comm, stream);
    case QR_REDUCE:
      return QR_REAL(ncclReduce, send, receive, count, type, operation, root, comm, stream);
    case QR_ALL_TO_ALL:
      return call_real(real_all_to_all(), Code::kSystemError, send, receive, count, type, comm,
                       stream);
    case QR_GATHER:
      return QR_REAL(ncclGather, send, receive, count, type, root, comm, stream);
    case QR_SCATTER:
      return QR_REAL(ncclScatter, send, receive, count, type, root, comm, stream);
    default:
      return QR_REAL(ncclReduceScatter, send, receive, count, type, operation, comm, stream);
  }
}

Code pass_on(const Request& call) {
  if (is_alone(call.comm)) return refuse_alone();
  count_call(false);
  return call_nccl(call);
}

Code run(const Request& request, const std::shared_ptr<ShadowComm>& shadow) {
  const std::optional<Code> code = shadow ? shadow->run(request) : std::nullopt;
  if (!code) return pass_on(request);
  count_call(true);
  return *code;
}

Code run(std::span<const Request> messages, const ShadowComm& shadow) {
  const std::optional<Code> code = shadow.run(messages);
  for (const Request& message : messages) {
    if (code) count_call(true);
    if (const Code passed = code ? Code::kSuccess : pass_on(message); passed != Code::kSuccess)
      return passed;
  }
  return code.value_or(Code::kSuccess);
}

// NCCL gives a null handle if it does not support windows here. Programs may then pass any memory.
Code register_window(const NewWindow& window) {
  if (*window.handle == nullptr) return Code::kSuccess;
  return window.shadow->add_window(*window.handle, window.memory, window.size_bytes);
}

}  // namespace

Batch& Batch::of_this_thread() {
  thread_local Batch batch;
  return batch;
}

Code Batch::serve(const Request& request) {
  if (is_from_real()) return call_nccl(request);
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

Code Batch::add(NewWindow window) {
  if (!is_open()) return register_window(window);
  windows_.push_back(std::move(window));
  return Code::kSuccess;
}

// One thread may hold several ranks, which must all register at once.
Code Batch::register_windows() const {
  std::map<ShadowComm*, Code> outcomes;
  for (const NewWindow& window : windows_) outcomes[window.shadow.get()] = Code::kSuccess;
  std::vector<std::jthread> threads;
  threads.reserve(outcomes.size());
  for (auto& outcome : outcomes) {
    threads.push_back(start_quiet_thread([&] {
      for (const NewWindow& window : windows_) {
        if (window.shadow.get() == outcome.first && outcome.second == Code::kSuccess)
          outcome.second = register_window(window);
      }
    }));
  }
  threads.clear();
  for (const auto& [shadow, code] : outcomes) {
    if (code != Code::kSuccess) return code;
  }
  return Code::kSuccess;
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

Code Batch::launch_messages(Comm comm) const {
  std::vector<Request> messages;
  const ShadowComm* shadow = nullptr;
  for (const Held& held : held_) {
    if (held.request.collective || held.request.comm != comm) continue;
    messages.push_back(held.request);
    shadow = held.shadow.get();
  }
  return shadow != nullptr ? run(messages, *shadow) : Code::kSuccess;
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
  std::vector<const Held*> collectives;
  for (const Held& held : held_) {
    if (!held.request.collective) continue;
    callers.push_back({held.shadow->name(), held.request.comm});
    collectives.push_back(&held);
  }
  // qreduce's calls go first: NCCL may launch its own from another thread, and all ranks need the
  // same order.
  join_streams(&ShadowComm::join_streams);
  for (const size_t call : launch_order(callers))
    note(run(collectives[call]->request, collectives[call]->shadow));
  for (const auto& [comm, streams] : streams_) note(launch_messages(comm));
  join_streams(&ShadowComm::join_streams);
  const Code code = QR_REAL(ncclGroupEnd);
  join_streams(code == Code::kInProgress ? &ShadowComm::join_streams_when_ready
                                         : &ShadowComm::join_streams);
  settle(inits_, code);
  if (code == Code::kSuccess) note(register_windows());
  return first_error != Code::kSuccess ? first_error : code;
}

}  // namespace qr::nccl
