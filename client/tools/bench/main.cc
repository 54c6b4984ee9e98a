#include <fmt/format.h>
#include <mpi.h>

#include <algorithm>
#include <cstdio>
#include <deque>
#include <thread>

#include "client/tools/bench/contenders.h"
#include "client/tools/bench/input_files.h"
#include "client/tools/bench/jury.h"
#include "client/tools/bench/measure.h"
#include "client/tools/bench/reference/inputs.h"
#include "proto/wire/names.h"

namespace qr::bench {
namespace {

std::vector<size_t> counts_to_run(const Options& options) {
  std::vector<size_t> counts;
  for (uint64_t size = options.min_bytes; size <= options.max_bytes;) {
    counts.push_back(size / value_bytes(options.dtype));
    if (size > options.max_bytes / options.factor) break;
    size = std::max<uint64_t>(size * options.factor, value_bytes(options.dtype));
  }
  return counts;
}

// Returns whether every value was right.
bool run(Options& options) {
  const int rank = mpi_rank();
  const auto platform = open_platform(options.join.backend, rank);
  if (!platform) {
    throw std::invalid_argument(fmt::format("the {} back end finds no device",
                                            name(static_cast<BackendKind>(options.join.backend))));
  }
  options.join.backend = platform->backend();

  std::vector<size_t> counts = counts_to_run(options);
  Array input;
  if (!options.inputs.empty()) {
    input = read_input(options);
    counts = {input.count()};
  }
  settle_codecs(options);
  Report report(options);
  std::deque<qreduce::Communicator> comms;
  const auto join = [&](uint32_t max_blocks) {
    options.join.max_blocks = max_blocks;
    const std::string suffix = comms.empty() ? "" : fmt::format("-{}", comms.size() + 1);
    comms.emplace_back("qreduce-bench" + suffix, rank, mpi_world(), options.join);
  };
  std::ranges::for_each(options.max_blocks, join);
  while (std::ssize(comms) < options.groups) join(options.max_blocks[0]);
  const auto stream = platform->make_stream();
  size_t in_bytes = 0;
  size_t out_bytes = 0;
  for (const Form form : options.forms) {
    options.form = form;
    const Workload largest(options, counts.back());
    in_bytes = std::max(in_bytes, largest.in_count * value_bytes(largest.in_dtype));
    out_bytes = std::max(out_bytes, largest.blank_output().size_bytes());
  }
  const Arena arena{options,
                    *platform,
                    stream.get(),
                    in_bytes,
                    out_bytes,
                    platform->allocate(in_bytes),
                    platform->allocate(out_bytes)};

  std::vector<Contender> contenders;
  for (size_t i = 0; i < options.max_blocks.size(); ++i)
    add_qreduce(arena, comms[i], "qreduce", contenders);
  if (comms.size() > options.max_blocks.size())
    add_qreduce(arena, comms.back(), "last", contenders);
  report.begin(comms[0].info(), platform->model(), add_peer(arena, contenders));
  if (options.limits) measure_limits(arena, report);
  uint64_t wrong = 0;
  for (const Form form : options.forms) {
    options.form = form;
    const Workload largest(options, counts.back());
    if (input.count() < largest.in_count || input.dtype() != largest.in_dtype) {
      input = make_input(largest.in_dtype, largest.in_count, rank,
                         options.heavy_tails ? Kind::kHeavyTail : Kind::kNormal);
    }
    report.begin_form();
    for (const size_t count : counts) {
      const Workload work(options, count);
      wrong += measure(arena, contenders, work, input.slice(0, work.in_count), report);
    }
  }
  if (rank == 0) fmt::print("# wrong values: {}\n", wrong);
  return wrong == 0;
}

int main(int argc, char** argv) {
  const bool speaking = mpi_rank() == 0;
  Options options;
  if (const auto code = read_options(argc, argv, speaking, options)) return *code;
  try {
    return run(options) ? 0 : 1;
  } catch (const std::invalid_argument& failure) {
    // Every rank throws this same error, so only rank 0 prints it.
    if (speaking) fmt::print(stderr, "qreduce-bench: {}\n", failure.what());
  } catch (const std::exception& failure) {
    fmt::print(stderr, "qreduce-bench: rank {}: {}\n", mpi_rank(), failure.what());
    // Lets the peers' kernels end before mpirun kills their processes.
    std::this_thread::sleep_for(std::chrono::seconds(1));
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  return 1;
}

}  // namespace
}  // namespace qr::bench

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): only printing can throw
  MPI_Init(&argc, &argv);
  const int code = qr::bench::main(argc, argv);
  // Afterwards, the first rank to exit with an error gets the others killed.
  (void)std::fflush(stdout);
  MPI_Finalize();
  return code;
}
