// NCCL as a contender: on plain pointers at each block count asked for, and on registered windows.
#include <mpi.h>
#include <nccl.h>

#include <array>
#include <stdexcept>

#include "client/tools/bench/contender.h"

namespace qr::bench {
namespace {

using Comm = std::shared_ptr<ncclComm>;

void must(ncclResult_t code) {
  if (code == ncclSuccess) return;
  throw std::runtime_error(std::string(ncclGetErrorString(code)) + " " + ncclGetLastError(nullptr));
}

Comm join(int blocks) {
  int rank = 0;
  int world = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &world);
  ncclUniqueId id{};
  if (rank == 0) must(ncclGetUniqueId(&id));
  PMPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);

  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  if (blocks != 0) config.minCTAs = config.maxCTAs = blocks;
  ncclComm_t comm = nullptr;
  must(ncclCommInitRankConfig(&comm, world, id, rank, &config));
  return {comm, ncclCommDestroy};
}

Memory window(const Comm& comm, size_t size_bytes) {
  size_bytes = (size_bytes / NCCL_WIN_REQUIRED_ALIGNMENT + 1) * NCCL_WIN_REQUIRED_ALIGNMENT;
  void* memory = nullptr;
  must(ncclMemAlloc(&memory, size_bytes));
  ncclWindow_t registered = nullptr;
  must(
      ncclCommWindowRegister(comm.get(), memory, size_bytes, &registered, NCCL_WIN_COLL_SYMMETRIC));
  return {static_cast<std::byte*>(memory), [=](void* held) {
            ncclCommWindowDeregister(comm.get(), registered);
            ncclMemFree(held);
          }};
}

void pass_round(const qr_call& call, ncclDataType_t type, ncclComm_t comm, cudaStream_t stream) {
  int rank = 0;
  int world = 0;
  must(ncclCommUserRank(comm, &rank));
  must(ncclCommCount(comm, &world));
  must(ncclGroupStart());
  must(ncclSend(call.in, call.count, type, (rank + 1) % world, comm, stream));
  must(ncclRecv(call.out, call.count, type, (rank + world - 1) % world, comm, stream));
  must(ncclGroupEnd());
}

void add(const Arena& arena, int blocks, std::vector<Contender>& contenders) {
  const Options& options = arena.options;
  const auto type = std::array{ncclFloat16, ncclBfloat16, ncclFloat32, ncclFloat64,
                               ncclInt8,    ncclUint8,    ncclInt32,   ncclInt64}[options.dtype];
  const auto op = std::array{ncclSum, ncclAvg, ncclMin, ncclMax, ncclProd}[options.op];
  const Comm comm = join(blocks);
  const auto call = [=, &options,
                     stream = static_cast<cudaStream_t>(arena.stream)](const qr_call& c) {
    if (options.form == Form::kRing) return pass_round(c, type, comm.get(), stream);
    switch (c.collective) {
      case QR_REDUCE_SCATTER:
        return must(ncclReduceScatter(c.in, c.out, c.count, type, op, comm.get(), stream));
      case QR_ALL_GATHER:
        return must(ncclAllGather(c.in, c.out, c.count, type, comm.get(), stream));
      case QR_BROADCAST:
        return must(ncclBroadcast(c.in, c.out, c.count, type, c.root, comm.get(), stream));
      case QR_REDUCE:
        return must(ncclReduce(c.in, c.out, c.count, type, op, c.root, comm.get(), stream));
      case QR_ALL_TO_ALL:
        return must(ncclAlltoAll(c.in, c.out, c.count, type, comm.get(), stream));
      default:
        return must(ncclAllReduce(c.in, c.out, c.count, type, op, comm.get(), stream));
    }
  };
  if (options.plain_memory) {
    contenders.push_back(
        {"nccl", "plain", blocks, std::nullopt, arena.in, arena.out, call, [] {}, is_plain});
  }
  if (options.group_buffers) {
    const Memory in = window(comm, arena.in_bytes);
    contenders.push_back({"nccl", "group", blocks, std::nullopt, in, window(comm, arena.out_bytes),
                          call, [] {}, is_plain});
  }
}

}  // namespace

extern "C" QR_API void qr_add_nccl(const Arena& arena, std::vector<Contender>& contenders,
                                   std::string& version) {
  int code = 0;
  ncclGetVersion(&code);
  version = "NCCL " + std::to_string(code / 10000) + "." + std::to_string(code / 100 % 100) + "." +
            std::to_string(code % 100);
  for (const int blocks : arena.options.nccl_blocks) add(arena, blocks, contenders);
}

}  // namespace qr::bench
