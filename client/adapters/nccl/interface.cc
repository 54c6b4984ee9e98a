// The NCCL functions that the drop-in intercepts. forwarded.cc has the rest.
#include <algorithm>
#include <random>
#include <span>
#include <utility>

#include "client/adapters/nccl/alone.h"
#include "client/adapters/nccl/batch.h"
#include "client/adapters/nccl/real.h"
#include "client/adapters/nccl/report.h"

namespace qr::nccl {
namespace {

Batch& batch() { return Batch::of_this_thread(); }

// Without a configuration, a child has its parent's.
int max_blocks_of(const Config* config, Comm parent) {
  if (config != nullptr) return config->size >= sizeof(Config) ? config->max_blocks : 0;
  const auto inherited = shadow_of(parent);
  return inherited ? inherited->max_blocks() : 0;
}

// Creates a communicator and its shadow. `make(where)` is NCCL's own call. With an empty `name`
// there is no shadow. `place` is known only for a communicator that has no parent.
template <class Make>
Code create(Comm* wanted_at, std::string name, Comm parent, Place place, const Config* config,
            Make make) {
  if (is_from_real() || name.empty()) return make(wanted_at);
  const auto init = std::make_shared<PendingInit>();
  init->name = std::move(name);
  init->wanted_at = wanted_at;
  init->parent = parent;
  init->max_blocks = max_blocks_of(config, parent);
  const Code code = make(wanted_at != nullptr ? &init->comm : nullptr);
  if (code == Code::kInvalidUsage && wanted_at != nullptr && place.world > 1 &&
      !batch().is_open()) {
    *wanted_at = make_stand_in(init->name, place, init->max_blocks);
    return *wanted_at != nullptr ? Code::kSuccess : code;
  }
  init->tell();
  const bool has_begun = code == Code::kSuccess || code == Code::kInProgress;
  if (!has_begun) return code;
  if (batch().is_open()) {
    batch().add(init);
  } else {
    settle({init}, code);
  }
  return code;
}

std::string name_for(const UniqueId* id, int rank) {
  return is_from_real() || id == nullptr ? "" : name_of_new(*id, rank);
}

std::shared_ptr<ShadowComm> abort_shadow(Comm comm) {
  if (is_from_real()) return nullptr;
  std::shared_ptr<ShadowComm> shadow = shadow_of(comm, true);
  if (shadow) shadow->abort();
  return shadow;
}

}  // namespace
}  // namespace qr::nccl

using namespace qr::nccl;  // NOLINT(google-build-using-namespace)

extern "C" {
#pragma GCC visibility push(default)

Code ncclAllReduce(const void* send, void* receive, size_t count, Type type, Operation operation,
                   Comm comm, Stream stream) {
  return batch().serve({QR_ALL_REDUCE, send, receive, count, type, operation, comm, stream});
}

Code ncclReduceScatter(const void* send, void* receive, size_t count, Type type,
                       Operation operation, Comm comm, Stream stream) {
  return batch().serve({QR_REDUCE_SCATTER, send, receive, count, type, operation, comm, stream});
}

Code ncclAllGather(const void* send, void* receive, size_t count, Type type, Comm comm,
                   Stream stream) {
  return batch().serve({QR_ALL_GATHER, send, receive, count, type, Operation::kSum, comm, stream});
}

Code ncclBroadcast(const void* send, void* receive, size_t count, Type type, int root, Comm comm,
                   Stream stream) {
  return batch().serve(
      {QR_BROADCAST, send, receive, count, type, Operation::kSum, comm, stream, root});
}

Code ncclBcast(void* values, size_t count, Type type, int root, Comm comm, Stream stream) {
  return batch().serve(
      {QR_BROADCAST, values, values, count, type, Operation::kSum, comm, stream, root});
}

Code ncclReduce(const void* send, void* receive, size_t count, Type type, Operation operation,
                int root, Comm comm, Stream stream) {
  return batch().serve({QR_REDUCE, send, receive, count, type, operation, comm, stream, root});
}

Code ncclAlltoAll(const void* send, void* receive, size_t count, Type type, Comm comm,
                  Stream stream) {
  return batch().serve({QR_ALL_TO_ALL, send, receive, count, type, Operation::kSum, comm, stream});
}

// RCCL's name.
Code ncclAllToAll(const void* send, void* receive, size_t count, Type type, Comm comm,
                  Stream stream) {
  return batch().serve({QR_ALL_TO_ALL, send, receive, count, type, Operation::kSum, comm, stream});
}

Code ncclGather(const void* send, void* receive, size_t count, Type type, int root, Comm comm,
                Stream stream) {
  return batch().serve(
      {QR_GATHER, send, receive, count, type, Operation::kSum, comm, stream, root});
}

Code ncclScatter(const void* send, void* receive, size_t count, Type type, int root, Comm comm,
                 Stream stream) {
  return batch().serve(
      {QR_SCATTER, send, receive, count, type, Operation::kSum, comm, stream, root});
}

Code ncclSend(const void* send, size_t count, Type type, int peer, Comm comm, Stream stream) {
  return batch().serve({{}, send, nullptr, count, type, Operation::kSum, comm, stream, peer});
}

Code ncclRecv(void* receive, size_t count, Type type, int peer, Comm comm, Stream stream) {
  return batch().serve(
      {{}, nullptr, receive, count, type, Operation::kSum, comm, stream, peer, true});
}

Code ncclCommCount(Comm comm, int* world) {
  const Code code = QR_REAL(ncclCommCount, comm, world);
  if (code == Code::kSuccess && is_alone(comm))
    *world = place_if_alone(comm).value_or(Place{}).world;
  return code;
}

Code ncclCommUserRank(Comm comm, int* rank) {
  const Code code = QR_REAL(ncclCommUserRank, comm, rank);
  if (code == Code::kSuccess && is_alone(comm)) *rank = place_if_alone(comm).value_or(Place{}).rank;
  return code;
}

Code ncclGroupStart() {
  if (!is_from_real()) batch().open();
  return QR_REAL(ncclGroupStart);
}

Code ncclGroupEnd() { return batch().close(); }

Code ncclGroupSimulateEnd(void* estimate) { return batch().simulate(estimate); }

Code ncclCommInitRank(Comm* comm, int world, UniqueId id, int rank) {
  return create(comm, name_for(&id, rank), nullptr, {rank, world}, nullptr,
                [&](Comm* at) { return QR_REAL(ncclCommInitRank, at, world, id, rank); });
}

Code ncclCommInitRankConfig(Comm* comm, int world, UniqueId id, int rank, Config* config) {
  return create(comm, name_for(&id, rank), nullptr, {rank, world}, config, [&](Comm* at) {
    return QR_REAL(ncclCommInitRankConfig, at, world, id, rank, config);
  });
}

Code ncclCommInitRankScalable(Comm* comm, int world, int rank, int id_count, UniqueId* ids,
                              Config* config) {
  return create(comm, name_for(id_count > 0 ? ids : nullptr, rank), nullptr, {rank, world}, config,
                [&](Comm* at) {
                  return QR_REAL(ncclCommInitRankScalable, at, world, rank, id_count, ids, config);
                });
}

Code ncclCommInitAll(Comm* comms, int world, const int* ordinals) {
  const Code code = QR_REAL(ncclCommInitAll, comms, world, ordinals);
  if (code != Code::kSuccess || is_from_real()) return code;
  std::random_device random;
  const std::string name = std::to_string(uint64_t{random()} << 32 | random());
  PendingInits inits;
  for (Comm comm : std::span(comms, world))
    inits.emplace_back(new PendingInit{name, nullptr, nullptr, comm});
  if (!batch().is_open()) settle(inits, code);
  return code;
}

Code ncclCommSplit(Comm parent, int color, int key, Comm* comm, Config* config) {
  const auto shadow = is_from_real() ? nullptr : shadow_of(parent);
  if (is_alone(parent))
    return split_stand_in(*shadow, color, key, max_blocks_of(config, parent), comm);
  const std::string name = shadow ? shadow->name_of_split(color) : "";
  return create(comm, color != kNoColor ? name : "", parent, {}, config,
                [&](Comm* at) { return QR_REAL(ncclCommSplit, parent, color, key, at, config); });
}

Code ncclCommShrink(Comm parent, int* excluded, int count, Comm* comm, Config* config, int flags) {
  if (is_alone(parent)) return refuse_alone();
  if ((flags & kShrinkAborts) != 0) abort_shadow(parent);
  const auto shadow = is_from_real() || excluded == nullptr ? nullptr : shadow_of(parent);
  std::vector<int> sorted(excluded, excluded + (shadow ? std::max(count, 0) : 0));
  std::ranges::sort(sorted);
  std::string list;
  for (const int rank : sorted) list += std::to_string(rank) + ",";
  return create(comm, shadow ? shadow->name_of_shrunk(list) : "", parent, {}, config,
                [&](Comm* at) {
                  return QR_REAL(ncclCommShrink, parent, excluded, count, at, config, flags);
                });
}

Code ncclCommWindowRegister(Comm comm, void* memory, size_t size_bytes, Window* window, int flags) {
  const Code code = QR_REAL(ncclCommWindowRegister, comm, memory, size_bytes, window, flags);
  // Only with symmetric windows must all ranks pass the same window to a call.
  if (code != Code::kSuccess || is_from_real() || (flags & kSymmetricWindow) == 0) return code;
  std::shared_ptr<ShadowComm> shadow = shadow_of(comm);
  return shadow ? batch().add({std::move(shadow), window, memory, size_bytes}) : code;
}

Code ncclCommWindowDeregister(Comm comm, Window window) {
  const auto shadow = is_from_real() ? nullptr : shadow_of(comm);
  const Code own = shadow ? shadow->remove_window(window) : Code::kSuccess;
  const Code code = QR_REAL(ncclCommWindowDeregister, comm, window);
  return code != Code::kSuccess ? code : own;
}

Code ncclCommDestroy(Comm comm) {
  if (!is_from_real() && shadow_of(comm)) remove_shadow(comm);
  return QR_REAL(ncclCommDestroy, comm);
}

// The shadow communicator is destroyed last: leaving its group waits for the GPU, so NCCL must have
// aborted its kernels first.
Code ncclCommAbort(Comm comm) {
  const std::shared_ptr<ShadowComm> shadow = abort_shadow(comm) ? remove_shadow(comm) : nullptr;
  if (shadow && batch().is_open()) batch().keep(shadow);
  return QR_REAL(ncclCommAbort, comm);
}

// The communicator lives on, to be split or destroyed.
Code ncclCommRevoke(Comm comm, int flags) {
  abort_shadow(comm);
  return QR_REAL(ncclCommRevoke, comm, flags);
}

Code ncclCommGetAsyncError(Comm comm, Code* state) {
  // Our own thread is polling, and NCCL crashes if two threads see a communicator become ready.
  if (!is_from_real() && comm != nullptr && state != nullptr && is_settling(comm)) {
    *state = Code::kInProgress;
    return Code::kSuccess;
  }
  const Code code = QR_REAL(ncclCommGetAsyncError, comm, state);
  if (code == Code::kSuccess && *state == Code::kSuccess && !is_from_real())
    *state = state_of(comm);
  return code;
}

const char* ncclGetLastError(Comm comm) {
  return last_error_after(call_real<const char*>(QR_FIND_REAL(ncclGetLastError), "", comm));
}

const char* ncclGetErrorString(Code code) {
  return call_real<const char*>(QR_FIND_REAL(ncclGetErrorString), "qreduce's drop-in finds no NCCL",
                                code);
}

#pragma GCC visibility pop
}
