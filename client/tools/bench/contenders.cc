#include "client/tools/bench/contenders.h"

#include <dlfcn.h>
#include <mpi.h>

#include <algorithm>
#include <array>

#include "client/tools/bench/jury.h"
#include "client/tools/bench/separate.h"

namespace qr::bench {
namespace {

Memory group_buffer(const qreduce::Communicator& comm, size_t size_bytes) {
  const auto buffer = std::make_shared<qreduce::Buffer>(comm.allocate(size_bytes));
  return {buffer, buffer->data<std::byte>()};
}

// The MPI functions that qreduce's drop-in replaces.
struct MpiCalls {
  decltype(&MPI_Allreduce) all_reduce;
  decltype(&MPI_Reduce_scatter_block) reduce_scatter;
  decltype(&MPI_Allgather) all_gather;
  decltype(&MPI_Bcast) broadcast;
};

std::string add_mpi(const Arena& arena, std::vector<Contender>& contenders) {
  const Options& options = arena.options;
  if (options.dtype < QR_F32 || options.op == QR_AVG) {
    return "none: MPI has no 16-bit floats and no average; try -d f32";
  }
  MPI_Datatype type = std::array{MPI_FLOAT,   MPI_DOUBLE,  MPI_INT8_T,
                                 MPI_UINT8_T, MPI_INT32_T, MPI_INT64_T}[options.dtype - QR_F32];
  MPI_Op op = std::array{MPI_SUM, MPI_SUM, MPI_MIN, MPI_MAX, MPI_PROD}[options.op];
  const auto add = [&](const char* library, const MpiCalls& calls) {
    const auto run = [=, &options](const qr_call& call) {
      const auto count = static_cast<int>(call.count);
      if (options.form == Form::kRing) {
        return MPI_Sendrecv(call.in, count, type, next_rank(), 0, call.out, count, type,
                            previous_rank(), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
      }
      switch (call.collective) {
        case QR_REDUCE_SCATTER:
          return calls.reduce_scatter(call.in, call.out, count, type, op, MPI_COMM_WORLD);
        case QR_ALL_GATHER:
          return calls.all_gather(call.in, count, type, call.out, count, type, MPI_COMM_WORLD);
        case QR_BROADCAST:
          return calls.broadcast(call.out, count, type, call.root, MPI_COMM_WORLD);
        case QR_REDUCE:
          return PMPI_Reduce(call.in, call.out, count, type, op, call.root, MPI_COMM_WORLD);
        case QR_ALL_TO_ALL:
          return PMPI_Alltoall(call.in, count, type, call.out, count, type, MPI_COMM_WORLD);
        default:
          return calls.all_reduce(call.in, call.out, count, type, op, MPI_COMM_WORLD);
      }
    };
    contenders.push_back(
        {library, "plain", 0, std::nullopt, arena.in, arena.out, run, [] {}, is_plain});
  };
  add("mpi", {PMPI_Allreduce, PMPI_Reduce_scatter_block, PMPI_Allgather, PMPI_Bcast});
  if (dlopen("libqreduce_mpi.so", RTLD_LAZY | RTLD_NOLOAD) != nullptr) {
    add("drop-in", {MPI_Allreduce, MPI_Reduce_scatter_block, MPI_Allgather, MPI_Bcast});
  }

  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  const std::string version = text.data();
  return version.substr(0, version.find_first_of(",\n"));
}

std::string add_nccl(const Arena& arena, std::vector<Contender>& contenders) {
  std::string text;
  const auto add = reinterpret_cast<AddNccl*>(find_in_module("qr_bench_nccl", "qr_add_nccl", text));
  if (add == nullptr) return "none: NCCL is not installed";
  try {
    add(arena, contenders, text);
    return text;
  } catch (const std::runtime_error& failure) {
    return "none: " + text + " did not start: " + failure.what();
  }
}

bool is_fused(Form form) { return !is_plain(form) && form < Form::kPermute; }

// The unfused baseline: the plain collective, with the fused step as a kernel before or after it.
void run_apart(const SeparateKernels& kernels, const qreduce::Communicator& comm,
               const qr_call& fused, void* between, void* stream) {
  qr_call call = fused;
  call.split_k = 0;
  call.columns = 0;
  call.norm = nullptr;
  const size_t world = mpi_world();
  const size_t rows = fused.columns != 0 ? fused.count / fused.columns : 0;
  if (fused.split_k != 0) {
    kernels.sum_slabs(fused.in, between, fused.count, fused.split_k, stream);
    call.in = between;
  } else if (fused.collective == QR_REDUCE_SCATTER) {
    kernels.permute(fused.in, between, rows, world, fused.columns, stream);
    call.in = between;
  } else {
    call.out = between;
  }
  comm.submit(call, stream);
  if (fused.norm != nullptr)
    kernels.add_and_norm(between, *fused.norm, fused.out, rows, fused.columns, stream);
  if (fused.collective == QR_ALL_GATHER)
    kernels.permute(between, fused.out, world, rows, fused.columns, stream);
}

void add_separate(const Arena& arena, const qreduce::Communicator& comm,
                  std::vector<Contender>& contenders) {
  const Options& options = arena.options;
  if (!options.peers || arena.platform.backend() != QR_BACKEND_CUDA || is_simulated() ||
      options.dtype != QR_BF16 || options.columns / mpi_world() % 8 != 0 ||
      options.columns > kMostSeparateColumns || std::ranges::none_of(options.forms, is_fused)) {
    return;
  }
  std::string problem;
  const auto find = reinterpret_cast<FindSeparateKernels*>(
      find_in_module("qr_bench_separate", "qr_separate_kernels", problem));
  if (find == nullptr) throw std::runtime_error(problem);
  const auto run = [&, kernels = find(),
                    between = arena.platform.allocate(std::max(arena.in_bytes, arena.out_bytes))](
                       const qr_call& call) {
    run_apart(*kernels, comm, call, between.get(), arena.stream);
  };
  contenders.push_back({"separate", "plain", static_cast<int>(comm.info().blocks), QR_CODEC_EXACT,
                        arena.in, arena.out, run, [&comm] { comm.throw_if_failed(); }, is_fused});
}

void submit(const Arena& arena, const qreduce::Communicator& comm, const qr_call& call) {
  if (arena.options.form != Form::kRing) return comm.submit(call, arena.stream);
  comm.send_recv({{0, 0, next_rank(), call.dtype, const_cast<void*>(call.in), call.count},
                  {0, 1, previous_rank(), call.dtype, call.out, call.count}},
                 arena.stream);
}

void add_refined(const Arena& arena, const qreduce::Communicator& comm, const Contender& plain,
                 std::vector<Contender>& contenders) {
  Contender scaled = plain;
  scaled.library = "scales";
  scaled.run = [&comm, &arena](qr_call call) {
    call.row_length = arena.options.columns;
    comm.submit(call, arena.stream);
  };
  Contender fed = plain;
  fed.library = "feedback";
  const Memory carry = arena.platform.allocate(arena.in_bytes);
  fed.run = [&comm, &arena, carry](qr_call call) {
    call.feedback = carry.get();
    comm.submit(call, arena.stream);
  };
  fed.reset = [&arena, carry] { arena.platform.write(carry.get(), Array(QR_U8, arena.in_bytes)); };
  fed.reset();
  contenders.insert(contenders.end(), {scaled, fed});
}

}  // namespace

void add_qreduce(const Arena& arena, const qreduce::Communicator& comm, const char* library,
                 std::vector<Contender>& contenders) {
  const auto add = [&](const char* memory, const Memory& input, const Memory& output) {
    for (const qr_codec codec : arena.options.codecs) {
      const Contender plain{library,
                            memory,
                            static_cast<int>(comm.info().blocks),
                            codec,
                            input,
                            output,
                            [&comm, &arena](const qr_call& call) { submit(arena, comm, call); },
                            [&comm] { comm.throw_if_failed(); }};
      contenders.push_back(plain);
      if (arena.options.refined && codec != QR_CODEC_EXACT)
        add_refined(arena, comm, plain, contenders);
    }
  };
  if (arena.options.plain_memory) add("plain", arena.in, arena.out);
  if (arena.options.group_buffers) {
    const Memory in = group_buffer(comm, arena.in_bytes);
    add("group", in, group_buffer(comm, arena.out_bytes));
  }
  add_separate(arena, comm, contenders);
}

std::string add_peer(const Arena& arena, std::vector<Contender>& contenders) {
  if (!arena.options.peers || arena.platform.backend() == QR_BACKEND_HIP ||
      std::ranges::none_of(arena.options.forms, is_plain))
    return "none";
  if (arena.platform.is_gpu() && is_simulated()) return "none: simulated times mean nothing";
  return arena.platform.is_gpu() ? add_nccl(arena, contenders) : add_mpi(arena, contenders);
}

}  // namespace qr::bench
