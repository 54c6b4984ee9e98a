// One rank of `qreduce doctor`, which starts it as:
//   qreduce-doctor-rank ANSWER_FD RUNTIME_DIR GROUP BACKEND DEVICE RANK WORLD sum|order|compare
#include <cstdio>
#include <vector>

#include "client/tools/doctor/checks.h"
#include "client/tools/must.h"
#include "kernels/api/plugin.h"
#include "proto/wire/names.h"
#include "qreduce.hpp"

namespace qr::client {
namespace {

constexpr size_t kCount = 100'000;

bool has_mps(BackendKind kind, int ordinal) {
  if (kind == BackendKind::kCpu) return false;
  const auto gpu = must(load_plugin(kind))->for_ranks.open(ordinal);
  return gpu && (*gpu)->info().mps != 0;
}

std::string sum(const Seat& seat) {
  const auto& [group, rank, world, options] = seat;
  const qreduce::Communicator comm(group, rank, world, options);
  const qreduce::Buffer buffer = comm.allocate(kCount * sizeof(int32_t));
  std::vector<int32_t> values(kCount, rank + 1);
  qreduce::check(qr_memory_copy(buffer.data(), values.data(), buffer.size_bytes()));
  comm.all_reduce(buffer.data(), buffer.data(), kCount, QR_I32);
  comm.synchronize();
  qreduce::check(qr_memory_copy(values.data(), buffer.data(), buffer.size_bytes()));
  if (values != std::vector(kCount, world * (world + 1) / 2))
    throw std::runtime_error("the sum is wrong");

  const qr_comm_info plan = comm.info();
  return std::string("library ") + qr_version() + ", " +
         name(static_cast<Executor>(plan.executor)) + " executor, " +
         name(static_cast<LinkKind>(plan.link)) + " link" +
         (has_mps(static_cast<BackendKind>(plan.backend), plan.ordinal) ? ", with MPS\n" : "\n");
}

std::string answer(const std::vector<std::string>& words) {
  Seat seat{words[3], std::stoi(words[6]), std::stoi(words[7]), {}};
  seat.options.runtime_dir = words[2].c_str();
  seat.options.backend =
      static_cast<qr_backend>(must(parse<BackendKind>(words[4], "the back end")));
  seat.options.device = words[5].c_str();
  seat.options.timeout_ms = 30'000;
  if (words[8] == "order") return check_ordering(seat);
  return words[8] == "compare" ? compare_with_nccl(seat) : sum(seat);
}

}  // namespace
}  // namespace qr::client

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): only wrong arguments throw
  if (argc != 9) {
    (void)std::fputs("Only `qreduce doctor` runs this.\n", stderr);
    return 2;
  }
  const int answers = std::stoi(argv[1]);
  try {
    dprintf(answers, "%s", qr::client::answer({argv, argv + argc}).c_str());
    return 0;
  } catch (const std::exception& failure) {
    dprintf(answers, "rank %s: %s\n", argv[6], failure.what());
    return 1;
  }
}
