// An ordinary NCCL program, started by mpirun. It runs the checks that its arguments name.
// Built with ON_HOST, it uses host memory and the stand-in for NCCL.
#include <dlfcn.h>
#include <mpi.h>
#include <nccl.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <map>
#include <string>
#include <thread>

#include "../mpi/values.h"

namespace {

#ifdef ON_HOST
constexpr bool kOnGpu = false;
#else
constexpr bool kOnGpu = true;
#endif

int rank = 0;
int world = 0;
cudaStream_t stream = nullptr;
bool has_failed = false;

// It goes on, since mpirun would kill ranks that have work on the GPU.
void expect(bool holds, const std::string& what) {
  if (!holds) (void)std::fprintf(stderr, "rank %d: wrong: %s\n", rank, what.c_str());
  has_failed = has_failed || !holds;
}

void synchronize() {
  if constexpr (kOnGpu) expect(cudaStreamSynchronize(stream) == cudaSuccess, "the stream");
}

ncclResult_t outcome(ncclResult_t code, ncclComm_t comm) {
  while (code == ncclInProgress) ncclCommGetAsyncError(comm, &code);
  return code;
}

void must(ncclResult_t code, ncclComm_t comm = nullptr) {
  expect(outcome(code, comm) == ncclSuccess, ncclGetLastError(comm));
}

ncclComm_t make_comm(bool blocks = true, bool in_group = false) {
  ncclUniqueId id{};
  if (rank == 0) must(ncclGetUniqueId(&id));
  MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = blocks ? 1 : 0;
  ncclComm_t comm = nullptr;
  if (in_group) ncclGroupStart();
  ncclResult_t code = blocks ? ncclCommInitRank(&comm, world, id, rank)
                             : ncclCommInitRankConfig(&comm, world, id, rank, &config);
  if (in_group) code = ncclGroupEnd();
  must(code, comm);
  return comm;
}

Values<float> filled(size_t count, int value) {
  return {std::vector<float>(count, static_cast<float>(value)), kOnGpu};
}

bool holds_only(Values<float>& values, int value) {
  synchronize();
  return values.read() == std::vector<float>(values.read().size(), static_cast<float>(value));
}

void three_collectives(ncclComm_t comm, size_t count = 1001, bool in_group = false) {
  int ranks = 0;
  must(ncclCommCount(comm, &ranks));
  Values sums = filled(count, rank + 1);
  Values whole = filled(count * ranks, rank + 1);
  Values share = filled(count, 0);
  Values own = filled(count, rank);
  Values all = filled(count * ranks, -1);
  if (in_group) ncclGroupStart();
  must(ncclAllReduce(sums.data(), sums.data(), count, ncclFloat, ncclSum, comm, stream), comm);
  must(ncclReduceScatter(whole.data(), share.data(), count, ncclFloat, ncclMax, comm, stream),
       comm);
  must(ncclAllGather(own.data(), all.data(), count, ncclFloat, comm, stream), comm);
  if (in_group) must(ncclGroupEnd(), comm);
  expect(holds_only(sums, ranks * (ranks + 1) / 2), "all-reduce");
  expect(holds_only(share, ranks), "reduce-scatter");
  const std::vector<float>& gathered = all.read();
  for (int peer = 0; peer < ranks; ++peer) {
    expect(gathered[peer * count + count / 2] == static_cast<float>(peer), "all-gather");
  }
}

void collectives() {
  ncclComm_t comm = make_comm();
  for (const size_t count : {1, 1001, 1'000'003}) three_collectives(comm, count);
  must(ncclCommDestroy(comm));
}

void rooted_and_all_to_all() {
  constexpr size_t kCount = 70'001;
  ncclComm_t comm = make_comm();
  const int root = world - 1;
  Values weights = filled(kCount, rank);
  Values copied = filled(kCount, -1);
  Values sums = filled(kCount, -1);
  Values all = filled(kCount * world, rank);
  Values swapped = filled(kCount * world, -1);
  must(ncclReduce(weights.data(), sums.data(), kCount, ncclFloat, ncclSum, root, comm, stream));
  must(ncclBroadcast(weights.data(), copied.data(), kCount, ncclFloat, 1, comm, stream));
  must(ncclAlltoAll(all.data(), swapped.data(), kCount, ncclFloat, comm, stream));
  must(ncclGather(weights.data(), all.data(), kCount, ncclFloat, root, comm, stream));
  must(ncclBcast(weights.data(), kCount, ncclFloat, root, comm, stream));
  expect(holds_only(sums, rank == root ? world * root / 2 : -1), "reduce");
  expect(holds_only(copied, 1) && holds_only(weights, root), "broadcast");
  expect(swapped.read()[kCount * root] == static_cast<float>(root), "all-to-all");
  expect(rank != root || all.read() == swapped.read(), "gather");
  must(ncclScatter(all.data(), copied.data(), kCount, ncclFloat, root, comm, stream));
  expect(holds_only(copied, rank), "scatter");
  must(ncclCommDestroy(comm));
}

// A ring that would deadlock unless it ran as one, with a message to the rank itself; then a chain.
void messages() {
  constexpr size_t kCount = 5'000'000;
  ncclComm_t comm = make_comm();
  const int previous = (rank + world - 1) % world;
  Values own = filled(kCount, rank);
  Values theirs = filled(kCount, -1);
  Values back = filled(10, -1);
  ncclGroupStart();
  must(ncclSend(own.data(), kCount, ncclFloat, (rank + 1) % world, comm, stream));
  must(ncclRecv(theirs.data(), 4 * kCount, ncclChar, previous, comm, stream));
  must(ncclSend(own.data(), 10, ncclFloat, rank, comm, stream));
  must(ncclRecv(back.data(), 10, ncclFloat, rank, comm, stream));
  must(ncclGroupEnd());
  expect(holds_only(theirs, previous) && holds_only(back, rank), "a ring");
  if (rank != 0) must(ncclRecv(back.data(), 10, ncclFloat, previous, comm, stream));
  if (rank + 1 != world) must(ncclSend(back.data(), 10, ncclFloat, rank + 1, comm, stream));
  expect(holds_only(back, 0), "a chain");
  must(ncclCommDestroy(comm));
}

// Where NCCL has refused the ranks, a call that qreduce lacks must not reach the stand-in.
void refused_call() {
  ncclComm_t comm = make_comm();
  int own = -1;
  must(ncclCommUserRank(comm, &own));
  expect(own == rank, "the rank");
  Values<uint32_t> values({1}, kOnGpu);
  const ncclResult_t code =
      ncclAllReduce(values.data(), values.data(), 1, ncclUint32, ncclMax, comm, stream);
  expect(code == ncclInvalidUsage &&
             std::string(ncclGetLastError(comm)).find("share a GPU") != std::string::npos,
         "the refusal");
  must(ncclCommDestroy(comm));
}

void groups() {
  ncclComm_t comm = make_comm(true, true);
  three_collectives(comm, 1001, true);
  // A call in a group starts at its end, so it comes after what was queued before that.
  Values<uint32_t> bits({0}, kOnGpu);
  Values<uint32_t> largest({static_cast<uint32_t>(rank) << 31}, kOnGpu);
  ncclGroupStart();
  ncclGroupStart();
  must(ncclAllReduce(bits.data(), bits.data(), 1, ncclUint32, ncclSum, comm, stream));
  must(ncclAllReduce(largest.data(), largest.data(), 1, ncclUint32, ncclMax, comm, stream));
  ncclGroupEnd();
  if constexpr (kOnGpu) {
    cudaMemsetAsync(bits.data(), 1, 1, stream);
  } else {
    *bits.data() = 1;
  }
  must(ncclGroupEnd());
  synchronize();
  expect(bits.read()[0] == static_cast<uint32_t>(world), "the order of a group's call");
  expect(kOnGpu ? largest.read()[0] == 1U << 31 : (largest.read()[0] & 0xff) == 0x55,
         "NCCL's call");
  must(ncclCommDestroy(comm));
}

// Every call of a group waits for all of the group's streams, and each of them for every call.
void several_streams() {
  if constexpr (kOnGpu) {
    constexpr size_t kCount = 1000;
    ncclComm_t comm = make_comm();
    cudaStream_t second = nullptr;
    cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking);
    Values ones = filled(kCount, 1);
    std::array sums{filled(kCount, 0), filled(kCount, 0)};
    Values seen = filled(kCount, 0);
    const auto copy = [](Values<float>& to, Values<float>& from, cudaStream_t on) {
      cudaMemcpyAsync(to.data(), from.data(), kCount * sizeof(float), cudaMemcpyDefault, on);
    };
    cudaLaunchHostFunc(
        second, [](void*) { std::this_thread::sleep_for(std::chrono::milliseconds(200)); },
        nullptr);
    for (Values<float>& input : sums) copy(input, ones, second);
    ncclGroupStart();
    must(ncclAllReduce(sums[0].data(), sums[0].data(), kCount, ncclFloat, ncclSum, comm, stream));
    must(ncclAllReduce(sums[1].data(), sums[1].data(), kCount, ncclFloat, ncclSum, comm, second));
    must(ncclGroupEnd());
    copy(seen, sums[1], stream);
    cudaStreamSynchronize(second);
    expect(holds_only(sums[0], world), "an input from the group's other stream");
    expect(holds_only(seen, world), "an output on the group's other stream");
    must(ncclCommDestroy(comm));
  }
}

// One thread makes more calls for its first rank than a GPU can queue, and then its second rank's.
void one_thread() {
  if constexpr (kOnGpu) {
    constexpr size_t kCalls = 1500;
    int gpus = 0;
    cudaGetDeviceCount(&gpus);
    const std::array devices{0, 1 % gpus};
    std::array<ncclComm_t, 2> comms{};
    std::array<cudaStream_t, 2> streams{};
    std::vector<Values<float>> values;
    must(ncclCommInitAll(comms.data(), 2, devices.data()));
    for (const int own : {0, 1}) {
      cudaSetDevice(devices[own]);
      cudaStreamCreateWithFlags(&streams[own], cudaStreamNonBlocking);
      values.push_back(filled(kCalls, 1 + own));
    }
    ncclGroupStart();
    for (const int own : {0, 1}) {
      for (float* at = values[own].data(); at != values[own].data() + kCalls; ++at)
        must(ncclAllReduce(at, at, 1, ncclFloat, ncclSum, comms[own], streams[own]));
    }
    must(ncclGroupEnd());
    for (cudaStream_t own : streams) cudaStreamSynchronize(own);
    for (const int own : {0, 1}) expect(holds_only(values[own], 3), "a long group");
    for (ncclComm_t comm : comms) must(ncclCommDestroy(comm));
  }
}

// As vLLM, SGLang and JAX find NCCL's functions.
void by_handle() {
  void* const nccl = dlopen("libnccl.so.2", RTLD_NOW);
  const auto all_reduce = reinterpret_cast<decltype(&ncclAllReduce)>(dlsym(nccl, "ncclAllReduce"));
  expect(dlsym(nccl, "ncclNoSuchFunction") == nullptr, "a missing function");
  // From here, the next is the drop-in's. From within the drop-in, it would be NCCL's.
  expect(dlsym(RTLD_NEXT, "ncclAllReduce") == dlsym(RTLD_DEFAULT, "ncclAllReduce"), "RTLD_NEXT");
  ncclComm_t comm = make_comm();
  Values sums = filled(1000, 1);
  must(all_reduce(sums.data(), sums.data(), 1000, ncclFloat, ncclSum, comm, stream));
  expect(holds_only(sums, world), "a function from NCCL's handle");
  must(ncclCommDestroy(comm));
}

void split(bool blocks) {
  ncclComm_t comm = make_comm(blocks, !blocks);
  three_collectives(comm);
  ncclComm_t part = nullptr;
  const ncclResult_t code =
      ncclCommSplit(comm, rank + 1 < world ? 0 : NCCL_SPLIT_NOCOLOR, rank, &part, nullptr);
  must(blocks || code != ncclSuccess ? code : ncclInProgress, comm);
  expect((part != nullptr) == (rank + 1 < world), "who has a part");
  if (part != nullptr) must(ncclInProgress, part);
  if (part != nullptr) three_collectives(part);
  MPI_Barrier(MPI_COMM_WORLD);
  if (part != nullptr) ncclCommAbort(part);
  ncclCommAbort(comm);
}

void capture() {
  if constexpr (kOnGpu) {
    ncclComm_t comm = make_comm();
    Values values = filled(100'000, 1);
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t ready = nullptr;
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    must(ncclAllReduce(values.data(), values.data(), 100'000, ncclFloat, ncclSum, comm, stream));
    cudaStreamEndCapture(stream, &graph);
    cudaGraphInstantiate(&ready, graph, 0);
    for (int replay = 0; replay < 3; ++replay) cudaGraphLaunch(ready, stream);
    expect(holds_only(values, world * world * world), "a replayed call");
    cudaGraphExecDestroy(ready);
    cudaGraphDestroy(graph);
    must(ncclCommDestroy(comm));
  }
}

// Only qreduce finds this out; NCCL would hang.
void abort_by_a_peer() {
  ncclComm_t comm = make_comm();
  Values values = filled(1000, 1);
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == 1) {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  } else {
    ncclAllReduce(values.data(), values.data(), 1000, ncclFloat, ncclSum, comm, stream);
    synchronize();
    expect(outcome(ncclInProgress, comm) == ncclRemoteError, "the asynchronous error");
    expect(std::string(ncclGetLastError(comm)).find("rank 1") != std::string::npos, "its cause");
  }
  must(ncclCommAbort(comm));
}

void abort_as_an_ending() {
  ncclComm_t comm = make_comm();
  three_collectives(comm);
  MPI_Barrier(MPI_COMM_WORLD);
  // No barrier can follow rank 0's abort: within a node, NCCL's may wait for those of the others.
  if (rank != 0) std::this_thread::sleep_for(std::chrono::milliseconds(300));
  must(ncclInProgress, comm);
  must(ncclCommAbort(comm));
}

// The last rank drops out of a call that the others have begun, and they go on without it.
void shrink(bool revokes) {
  ncclComm_t comm = make_comm();
  Values values = filled(1000, 1);
  int last = world - 1;
  if (kOnGpu && rank != last) {
    must(ncclAllReduce(values.data(), values.data(), 1000, ncclFloat, ncclSum, comm, stream));
  }
  MPI_Barrier(MPI_COMM_WORLD);
  if (revokes) must(ncclCommRevoke(comm, 0), comm);
  if (rank != last) {
    ncclComm_t rest = nullptr;
    must(ncclCommShrink(comm, &last, 1, &rest, nullptr, revokes ? 0 : NCCL_SHRINK_ABORT));
    three_collectives(rest);
    must(ncclCommDestroy(rest));
  }
  MPI_Barrier(MPI_COMM_WORLD);
  must(ncclCommAbort(comm));
}

template <class T>
void operations_on(ncclComm_t comm, ncclDataType_t type) {
  const auto value_of = [](int peer) { return static_cast<T>(peer % 2 == 0 ? 3 : 6); };
  for (const ncclRedOp_t op : {ncclSum, ncclProd, ncclMax, ncclMin, ncclAvg}) {
    T expected = value_of(0);
    for (int peer = 1; peer < world; ++peer) {
      const T value = value_of(peer);
      expected = op == ncclProd  ? static_cast<T>(expected * value)
                 : op == ncclMax ? std::max(expected, value)
                 : op == ncclMin ? std::min(expected, value)
                                 : static_cast<T>(expected + value);
    }
    if (op == ncclAvg) expected = static_cast<T>(expected / static_cast<T>(world));
    // In place, a rank's share stays where it is.
    constexpr size_t kCount = 333;
    Values<T> values(std::vector<T>(kCount * world, value_of(rank)), kOnGpu);
    T* const share = values.data() + kCount * rank;
    must(ncclReduceScatter(values.data(), share, kCount, type, op, comm, stream));
    must(ncclAllGather(share, values.data(), kCount, type, comm, stream));
    synchronize();
    expect(values.read() == std::vector<T>(kCount * world, expected),
           "type " + std::to_string(type) + ", operation " + std::to_string(op));
  }
}

void operations() {
  ncclComm_t comm = make_comm();
  operations_on<int8_t>(comm, ncclInt8);
  operations_on<uint8_t>(comm, ncclUint8);
  operations_on<int32_t>(comm, ncclInt32);
  operations_on<int64_t>(comm, ncclInt64);
  operations_on<float>(comm, ncclFloat);
  operations_on<double>(comm, ncclDouble);
  must(ncclCommDestroy(comm));
}

void copy(void* to, const void* from, size_t size_bytes) {
  if constexpr (kOnGpu) {
    cudaMemcpyAsync(to, from, size_bytes, cudaMemcpyDefault, stream);
  } else {
    std::memcpy(to, from, size_bytes);
  }
}

void windows() {
  constexpr size_t kCount = 1 << 20;
  constexpr size_t kBytes = kCount * sizeof(float);
  ncclComm_t comm = make_comm();
  std::array<void*, 2> memory{};
  std::array<ncclWindow_t, 2> handles{};
  for (void*& part : memory) must(ncclMemAlloc(&part, kBytes));
  for (const bool in_group : {false, true}) {
    if (in_group) ncclGroupStart();
    for (const int i : {0, 1})
      must(ncclCommWindowRegister(comm, memory[i], kBytes, &handles[i], NCCL_WIN_COLL_SYMMETRIC));
    if (in_group) must(ncclGroupEnd());
    Values values = filled(kCount, in_group ? 2 * rank + 2 : rank + 1);
    copy(memory[0], values.data(), kBytes);
    must(ncclAllReduce(memory[0], memory[1], kCount, ncclFloat, ncclSum, comm, stream));
    copy(values.data(), memory[1], kBytes);
    expect(holds_only(values, world * (world + 1) / (in_group ? 1 : 2)), "all-reduce on windows");
    for (ncclWindow_t handle : handles) must(ncclCommWindowDeregister(comm, handle));
  }
  for (void* const part : memory) must(ncclMemFree(part));
  must(ncclCommDestroy(comm));
}

// It prints the daemon's view of a communicator and its child, whose ranks set different limits.
void max_ctas() {
  ncclUniqueId id{};
  if (rank == 0) must(ncclGetUniqueId(&id));
  MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.maxCTAs = 9 + rank;
  ncclComm_t comm = nullptr;
  ncclComm_t child = nullptr;
  must(ncclCommInitRankConfig(&comm, world, id, rank, &config));
  must(ncclCommSplit(comm, rank + 1 < world ? 0 : NCCL_SPLIT_NOCOLOR, rank, &child, nullptr));
  // NOLINTNEXTLINE(cert-env33-c,concurrency-mt-unsafe,bugprone-command-processor)
  if (rank == 0) expect(std::system("\"$SHOW_GROUPS\" groups --json") == 0, "the command");
  MPI_Barrier(MPI_COMM_WORLD);
  if (child != nullptr) must(ncclCommDestroy(child));
  must(ncclCommDestroy(comm));
}

void threads() {
  std::vector<ncclComm_t> comms(2);
  must(ncclCommInitAll(comms.data(), 2, nullptr));
  const auto reduce = [&](int own) {
    float value = 1;
    must(ncclAllReduce(&value, &value, 1, ncclFloat, ncclSum, comms[own], nullptr));
    expect(value == 2, "two ranks of one process");
    must(ncclCommDestroy(comms[own]));
  };
  const std::jthread other(reduce, 1);
  reduce(0);
}

// Rank 0 makes the calls of a communicator whose other rank is elsewhere.
void other_node() {
  ncclComm_t comm = nullptr;
  must(ncclCommInitRank(&comm, 2, {}, 0));
  char value = 1;
  must(ncclAllReduce(&value, &value, 1, ncclChar, ncclSum, comm, nullptr));
  expect(value == 0x55, "NCCL's call");
  must(ncclCommDestroy(comm));
}

}  // namespace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  const std::map<std::string, void (*)()> checks{{"collectives", collectives},
                                                 {"rooted", rooted_and_all_to_all},
                                                 {"messages", messages},
                                                 {"refused-call", refused_call},
                                                 {"groups", groups},
                                                 {"split", [] { split(true); }},
                                                 {"non-blocking", [] { split(false); }},
                                                 {"capture", capture},
                                                 {"streams", several_streams},
                                                 {"one-thread", one_thread},
                                                 {"by-handle", by_handle},
                                                 {"abort", abort_by_a_peer},
                                                 {"shrink", [] { shrink(false); }},
                                                 {"revoke", [] { shrink(true); }},
                                                 {"operations", operations},
                                                 {"ending", abort_as_an_ending},
                                                 {"windows", windows},
                                                 {"max-ctas", max_ctas},
                                                 {"threads", threads},
                                                 {"other-node", other_node}};
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &world);
  const bool can_run = !kOnGpu || (select_gpu(rank) && cudaStreamCreate(&stream) == cudaSuccess);
  for (int i = 1; can_run && i < argc; ++i) checks.at(argv[i])();
  MPI_Finalize();
  return can_run ? static_cast<int>(has_failed) : 77;
}
