// A libnccl.so.2 for machines without a GPU. It makes communicators as NCCL does, and moves no
// data: a collective that reaches it fills the output's first byte with 0x55.
#include <nccl.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <thread>
#include <utility>

struct ncclComm {  // NOLINT(readability-identifier-naming): as nccl.h has it
  int rank;
  int world;
  bool blocks;
  std::atomic<ncclResult_t> state = ncclSuccess;
  std::atomic<bool> has_job = false;
  std::atomic_flag is_ending_job{};
};

namespace {

thread_local int depth = 0;
thread_local bool is_group_in_progress = false;

// Runs `finish` at once, or a little later if the communicator does not block.
template <class Finish>
ncclResult_t in_due_course(ncclComm_t comm, Finish finish) {
  if (comm->blocks) return finish(), ncclSuccess;
  comm->state = ncclInProgress;
  comm->has_job = true;
  std::thread([=] {
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    finish();
    comm->state = ncclSuccess;
  }).detach();
  is_group_in_progress = depth != 0;
  return depth != 0 ? ncclSuccess : ncclInProgress;
}

ncclResult_t mark(void* out) {
  ncclGroupStart();
  *static_cast<char*>(out) = 0x55;
  return ncclGroupEnd();
}

}  // namespace

#pragma GCC visibility push(default)

ncclResult_t ncclGetVersion(int* version) { return *version = NCCL_VERSION_CODE, ncclSuccess; }
ncclResult_t ncclGetUniqueId(ncclUniqueId* id) { return *id = {"id"}, ncclSuccess; }
ncclResult_t ncclCommCount(ncclComm_t comm, int* world) {
  return *world = comm->world, ncclSuccess;
}
ncclResult_t ncclCommUserRank(ncclComm_t comm, int* rank) {
  return *rank = comm->rank, ncclSuccess;
}
ncclResult_t ncclCommCuDevice(ncclComm_t, int* ordinal) { return *ordinal = 0, ncclSuccess; }
// As in NCCL, the first to see success frees the finished job, and two at once crash.
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  *state = comm->state;
  if (*state != ncclSuccess || !comm->has_job) return ncclSuccess;
  if (comm->is_ending_job.test_and_set()) std::abort();
  std::this_thread::sleep_for(std::chrono::milliseconds(10));
  comm->has_job = false;
  comm->is_ending_job.clear();
  return ncclSuccess;
}
const char* ncclGetLastError(ncclComm_t) { return ""; }
const char* ncclGetErrorString(ncclResult_t) { return "an error"; }
ncclResult_t ncclCommDestroy(ncclComm_t comm) { return delete comm, ncclSuccess; }
ncclResult_t ncclCommAbort(ncclComm_t comm) { return ncclCommDestroy(comm); }
ncclResult_t ncclGroupStart() { return ++depth, ncclSuccess; }
ncclResult_t ncclGroupEnd() {
  return --depth == 0 && std::exchange(is_group_in_progress, false) ? ncclInProgress : ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int world, ncclUniqueId, int rank,
                                    ncclConfig_t* config) {
  // As releases before 2.30 do with ranks that share a GPU.
  // NOLINTNEXTLINE(concurrency-mt-unsafe)
  if (world > 1 && std::getenv("STAND_IN_REFUSES") != nullptr) return ncclInvalidUsage;
  *comm = new ncclComm{rank, world, config == nullptr || config->blocking != 0};
  return in_due_course(*comm, [] {});
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int world, ncclUniqueId id, int rank) {
  return ncclCommInitRankConfig(comm, world, id, rank, nullptr);
}

ncclResult_t ncclCommInitAll(ncclComm_t* comms, int world, const int*) {
  for (int rank = 0; rank < world; ++rank) ncclCommInitRank(comms + rank, world, {}, rank);
  return ncclSuccess;
}

// It knows one way to split: the last rank stays out.
ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int, ncclComm_t* part, ncclConfig_t*) {
  *part = nullptr;
  const auto make = [=, rank = comm->rank, world = comm->world, blocks = comm->blocks] {
    if (!blocks) std::this_thread::sleep_for(std::chrono::milliseconds(50));
    if (color != NCCL_SPLIT_NOCOLOR) *part = new ncclComm{rank, world - 1, blocks};
  };
  // NCCL, too, may write the handle only after the parent is ready.
  return in_due_course(comm, [=] { comm->blocks ? make() : std::thread(make).detach(); });
}

ncclResult_t ncclCommShrink(ncclComm_t comm, int*, int, ncclComm_t* rest, ncclConfig_t* config,
                            int) {
  return ncclCommSplit(comm, 0, 0, rest, config);
}
ncclResult_t ncclCommRevoke(ncclComm_t, int) { return ncclSuccess; }

ncclResult_t ncclMemAlloc(void** memory, size_t bytes) {
  return *memory = std::malloc(bytes), ncclSuccess;
}
ncclResult_t ncclMemFree(void* memory) { return std::free(memory), ncclSuccess; }
ncclResult_t ncclCommWindowRegister(ncclComm_t, void* memory, size_t, ncclWindow_t* window, int) {
  return *window = static_cast<ncclWindow_t>(memory), ncclSuccess;
}
ncclResult_t ncclCommWindowDeregister(ncclComm_t, ncclWindow_t) { return ncclSuccess; }

ncclResult_t ncclAllReduce(const void*, void* out, size_t, ncclDataType_t, ncclRedOp_t, ncclComm_t,
                           cudaStream_t) {
  return mark(out);
}
ncclResult_t ncclReduceScatter(const void*, void* out, size_t, ncclDataType_t, ncclRedOp_t,
                               ncclComm_t, cudaStream_t) {
  return mark(out);
}
ncclResult_t ncclAllGather(const void*, void* out, size_t, ncclDataType_t, ncclComm_t,
                           cudaStream_t) {
  return mark(out);
}
ncclResult_t ncclBroadcast(const void*, void* out, size_t, ncclDataType_t, int, ncclComm_t,
                           cudaStream_t) {
  return mark(out);
}

// The drop-in takes these, and a program needs them to link.
ncclResult_t ncclBcast(void* out, size_t, ncclDataType_t, int, ncclComm_t, cudaStream_t) {
  return mark(out);
}
ncclResult_t ncclReduce(const void*, void* out, size_t, ncclDataType_t, ncclRedOp_t, int,
                        ncclComm_t, cudaStream_t) {
  return mark(out);
}
ncclResult_t ncclAlltoAll(const void*, void* out, size_t, ncclDataType_t, ncclComm_t,
                          cudaStream_t) {
  return mark(out);
}
ncclResult_t ncclGather(const void*, void* out, size_t, ncclDataType_t, int, ncclComm_t,
                        cudaStream_t) {
  return mark(out);
}
ncclResult_t ncclScatter(const void*, void* out, size_t, ncclDataType_t, int, ncclComm_t,
                         cudaStream_t) {
  return mark(out);
}
ncclResult_t ncclSend(const void*, size_t, ncclDataType_t, int, ncclComm_t, cudaStream_t) {
  return ncclSuccess;
}
ncclResult_t ncclRecv(void* out, size_t, ncclDataType_t, int, ncclComm_t, cudaStream_t) {
  return mark(out);
}

#pragma GCC visibility pop
