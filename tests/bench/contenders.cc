#include "tests/bench/contenders.h"

#include <mpi.h>

#include <array>

namespace qr::bench {
namespace {

test::Memory group_buffer(const qreduce::Communicator& comm, size_t size_bytes) {
  const auto buffer = std::make_shared<qreduce::Buffer>(comm.allocate(size_bytes));
  return {buffer, buffer->data<std::byte>()};
}

std::string add_mpi(const Arena& arena, std::vector<Contender>& contenders) {
  const Options& options = arena.options;
  if (options.dtype < QR_F32 || options.op == QR_AVG) {
    return "none: MPI has no 16-bit floats and no average; try -d f32";
  }
  MPI_Datatype type = std::array{MPI_FLOAT,   MPI_DOUBLE,  MPI_INT8_T,
                                 MPI_UINT8_T, MPI_INT32_T, MPI_INT64_T}[options.dtype - QR_F32];
  MPI_Op op = std::array{MPI_SUM, MPI_SUM, MPI_MIN, MPI_MAX, MPI_PROD}[options.op];
  contenders.push_back({"mpi", "plain", 0, std::nullopt, arena.in, arena.out,
                        [=](const void* in, void* out, size_t count) {
                          PMPI_Allreduce(in, out, static_cast<int>(count), type, op,
                                         MPI_COMM_WORLD);
                        }});

  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  const std::string version = text.data();
  return version.substr(0, version.find_first_of(",\n"));
}

std::string add_nccl(const Arena& arena, std::vector<Contender>& contenders) {
  std::string text;
  const auto add =
      reinterpret_cast<AddNccl*>(test::find_in_module("qr_bench_nccl", "qr_add_nccl", text));
  if (add == nullptr) return "none: NCCL is not installed";
  try {
    add(arena, contenders, text);
    return text;
  } catch (const std::runtime_error& failure) {
    return "none: " + text + " did not start: " + failure.what();
  }
}

}  // namespace

std::vector<Contender> qreduce_contenders(const Arena& arena, const qreduce::Communicator& comm) {
  std::vector<Contender> contenders;
  const auto add = [&](const char* memory, const test::Memory& input, const test::Memory& output) {
    for (const qr_codec codec : arena.options.codecs) {
      contenders.push_back({"qreduce", memory, static_cast<int>(comm.info().blocks), codec, input,
                            output,
                            [&comm, &arena, codec](const void* in, void* out, size_t count) {
                              comm.all_reduce(in, out, count, arena.options.dtype, arena.options.op,
                                              codec, arena.stream);
                            },
                            [&comm] { comm.throw_if_failed(); }});
    }
  };
  if (arena.options.plain_memory) add("plain", arena.in, arena.out);
  if (arena.options.group_buffers) {
    const test::Memory in = group_buffer(comm, arena.size_bytes);
    add("group", in, group_buffer(comm, arena.size_bytes));
  }
  return contenders;
}

std::string add_peer(const Arena& arena, std::vector<Contender>& contenders) {
  if (!arena.options.peers || arena.platform.backend() == QR_BACKEND_HIP) return "none";
  return arena.platform.is_gpu() ? add_nccl(arena, contenders) : add_mpi(arena, contenders);
}

}  // namespace qr::bench
