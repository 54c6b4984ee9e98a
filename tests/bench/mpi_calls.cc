// Times MPI's collectives under a preloaded drop-in, in turns with MPI's own (the PMPI functions),
// and checks that both give the same bytes. It prints a line for each call and size: the name, the
// bytes of one share, and the microseconds of MPI and of the drop-in.
//
// As in the OSU benchmarks, calls follow a barrier and are timed one by one, and a time is the mean
// over the ranks.
#include <mpi.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <random>
#include <string>
#include <vector>

namespace {

struct Options {
  std::vector<std::string> calls;
  size_t least_bytes = 8;
  size_t most_bytes = 16 << 20;
  size_t factor = 4;
  int rounds = 5;
  double round_ms = 3;
  bool rewrites = false;
  bool takes_slowest = false;
  bool allocates = false;
};

struct Arguments {
  float* in;
  float* out;
  int count;
  std::vector<int> counts;
  std::vector<int> offsets;
};

struct Collective {
  bool has_shares;  // a buffer has one for each rank
  std::function<void(const Arguments&)> mpi;
  std::function<void(const Arguments&)> drop_in;
};

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name
#define BOTH(Name, ...)                                                  \
  []([[maybe_unused]] const Arguments& a) { PMPI_##Name(__VA_ARGS__); }, \
      []([[maybe_unused]] const Arguments& a) { MPI_##Name(__VA_ARGS__); }
// NOLINTEND(bugprone-macro-parentheses)
#define OWN(buffer) a.buffer, a.count, MPI_FLOAT
#define EACH(buffer) a.buffer, a.counts.data(), a.offsets.data(), MPI_FLOAT
#define WORLD MPI_COMM_WORLD

std::map<std::string, Collective> collectives() {
  return {
      {"all-reduce", {false, BOTH(Allreduce, a.in, OWN(out), MPI_SUM, WORLD)}},
      {"all-reduce-xor", {false, BOTH(Allreduce, a.in, a.out, a.count, MPI_INT, MPI_BXOR, WORLD)}},
      {"reduce", {false, BOTH(Reduce, a.in, OWN(out), MPI_SUM, 0, WORLD)}},
      {"reduce-scatter", {true, BOTH(Reduce_scatter_block, a.in, OWN(out), MPI_SUM, WORLD)}},
      {"reduce-scatter-v",
       {true, BOTH(Reduce_scatter, a.in, a.out, a.counts.data(), MPI_FLOAT, MPI_SUM, WORLD)}},
      {"barrier", {false, BOTH(Barrier, WORLD)}},
      {"broadcast", {false, BOTH(Bcast, OWN(out), 0, WORLD)}},
      {"all-gather", {true, BOTH(Allgather, OWN(in), OWN(out), WORLD)}},
      {"all-gather-v", {true, BOTH(Allgatherv, OWN(in), EACH(out), WORLD)}},
      {"all-to-all", {true, BOTH(Alltoall, OWN(in), OWN(out), WORLD)}},
      {"all-to-all-v", {true, BOTH(Alltoallv, EACH(in), EACH(out), WORLD)}},
      {"gather", {true, BOTH(Gather, OWN(in), OWN(out), 0, WORLD)}},
      {"gather-v", {true, BOTH(Gatherv, OWN(in), EACH(out), 0, WORLD)}},
      {"scatter", {true, BOTH(Scatter, OWN(in), OWN(out), 0, WORLD)}},
      {"scatter-v", {true, BOTH(Scatterv, EACH(in), OWN(out), 0, WORLD)}},
      // The drop-in looks at these and passes them on.
      {"passed-on", {false, BOTH(Allreduce, a.in, OWN(out), MPI_SUM, MPI_COMM_SELF)}},
      {"scan", {false, BOTH(Scan, a.in, OWN(out), MPI_SUM, WORLD)}},
  };
}

// Each contender has buffers of its own, since the drop-in replaces MPI_Alloc_mem too.
struct Contender {
  std::function<void(const Arguments&)> call;
  decltype(&MPI_Alloc_mem) alloc_mem;
  decltype(&MPI_Free_mem) free_mem;
  std::shared_ptr<float> in{};
  std::shared_ptr<float> out{};
  Arguments arguments{};
};

std::shared_ptr<float> allocate(size_t count, bool by_mpi, const Contender& contender) {
  constexpr size_t kPageBytes = 4096;
  const size_t size_bytes = (count * sizeof(float) / kPageBytes + 1) * kPageBytes;
  if (!by_mpi) return {static_cast<float*>(std::aligned_alloc(kPageBytes, size_bytes)), std::free};
  float* memory = nullptr;
  contender.alloc_mem(static_cast<MPI_Aint>(size_bytes), MPI_INFO_NULL,
                      static_cast<void*>(&memory));
  return {memory, contender.free_mem};
}

class Trial {
 public:
  Trial(const Options& options, const Collective& collective, size_t share_bytes)
      : options_(options),
        mpi_{collective.mpi, PMPI_Alloc_mem, PMPI_Free_mem},
        drop_in_{collective.drop_in, MPI_Alloc_mem, MPI_Free_mem} {
    MPI_Comm_rank(WORLD, &rank_);
    MPI_Comm_size(WORLD, &world_);
    const int count = static_cast<int>(share_bytes / sizeof(float));
    values_.resize(static_cast<size_t>(count) * (collective.has_shares ? world_ : 1));
    // Whole numbers, so that no order of summation changes a result.
    std::minstd_rand random(rank_ + 1);
    for (float& value : values_) value = static_cast<float>(random() % 1000);
    std::vector<int> offsets(world_);
    for (int rank = 0; rank < world_; ++rank) offsets[rank] = rank * count;
    for (Contender* const it : {&mpi_, &drop_in_}) {
      it->in = allocate(values_.size(), options.allocates, *it);
      it->out = allocate(values_.size(), options.allocates, *it);
      it->arguments = {it->in.get(), it->out.get(), count, std::vector(world_, count), offsets};
      write_buffers(*it);
    }
  }

  bool results_agree() const { return result_of(mpi_) == result_of(drop_in_); }

  // The median rounds of MPI and of the drop-in.
  std::pair<double, double> time_us() const {
    constexpr int kWarmUps = 10;
    time_us(drop_in_, kWarmUps);
    time_us(mpi_, kWarmUps);
    const int calls =
        std::clamp(static_cast<int>(options_.round_ms * 1000 / time_us(mpi_, 2)), 2, 5000);
    std::vector<double> mpi;
    std::vector<double> drop_in;
    for (int round = 0; round < options_.rounds; ++round) {
      mpi.push_back(time_us(mpi_, calls));
      drop_in.push_back(time_us(drop_in_, calls));
    }
    std::ranges::sort(mpi);
    std::ranges::sort(drop_in);
    return {mpi[mpi.size() / 2], drop_in[drop_in.size() / 2]};
  }

 private:
  void write_buffers(const Contender& contender) const {
    std::ranges::copy(values_, contender.in.get());
    std::ranges::copy(values_, contender.out.get());
  }

  // As bits, since a bitwise operation can give a NaN.
  std::vector<uint32_t> result_of(const Contender& contender) const {
    write_buffers(contender);
    contender.call(contender.arguments);
    std::vector<uint32_t> bits(values_.size());
    std::memcpy(bits.data(), contender.out.get(), values_.size() * sizeof(float));
    return bits;
  }

  double time_us(const Contender& contender, int calls) const {
    std::chrono::duration<double, std::micro> sum{};
    for (int i = 0; i < calls; ++i) {
      if (options_.rewrites) write_buffers(contender);
      PMPI_Barrier(WORLD);
      const auto start = std::chrono::steady_clock::now();
      contender.call(contender.arguments);
      sum += std::chrono::steady_clock::now() - start;
    }
    double time = sum.count() / calls / (options_.takes_slowest ? 1 : world_);
    PMPI_Allreduce(MPI_IN_PLACE, &time, 1, MPI_DOUBLE, options_.takes_slowest ? MPI_MAX : MPI_SUM,
                   WORLD);
    return time;
  }

  const Options& options_;
  Contender mpi_;
  Contender drop_in_;
  int rank_ = 0;
  int world_ = 0;
  std::vector<float> values_;
};

void measure(const Options& options, const std::string& name, const Collective& collective) {
  int rank = 0;
  int world = 0;
  MPI_Comm_rank(WORLD, &rank);
  MPI_Comm_size(WORLD, &world);
  const bool has_sizes = name != "barrier" && name != "passed-on" && name != "scan";
  const size_t most_bytes =
      has_sizes ? options.most_bytes / (collective.has_shares ? world : 1) : options.least_bytes;
  for (size_t size = options.least_bytes;; size = std::min(size * options.factor, most_bytes)) {
    const Trial trial(options, collective, size);
    const auto [mpi, drop_in] = trial.time_us();
    if (!trial.results_agree()) {
      (void)std::fprintf(stderr, "rank %d: wrong %s of %zu bytes\n", rank, name.c_str(), size);
      MPI_Abort(WORLD, 1);
    }
    if (rank == 0) (void)std::printf("%s %zu %.3f %.3f\n", name.c_str(), size, mpi, drop_in);
    if (size >= most_bytes) return;
  }
}

}  // namespace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  const auto known = collectives();
  Options options;
  CLI::App app("Times MPI's collectives beside those of a preloaded drop-in");
  app.add_option("calls", options.calls, "All by default")->check(CLI::IsMember(known));
  app.add_option("-b", options.least_bytes, "The smallest share")->check(CLI::Range(4, 1 << 30));
  app.add_option("-e", options.most_bytes, "The largest buffer");
  app.add_option("-f", options.factor, "From one size to the next")->check(CLI::Range(2, 1024));
  app.add_option("--rounds", options.rounds)->check(CLI::PositiveNumber);
  app.add_option("--round-ms", options.round_ms);
  app.add_flag("--rewrite", options.rewrites, "Write the buffers before each call, as programs do");
  app.add_flag("--slowest", options.takes_slowest, "Report the slowest rank and not the mean");
  app.add_flag("--alloc-mem", options.allocates, "Take the buffers from MPI_Alloc_mem");
  CLI11_PARSE(app, argc, argv);

  MPI_Init(&argc, &argv);
  for (const auto& [name, collective] : known) {
    if (options.calls.empty() || std::ranges::count(options.calls, name) != 0)
      measure(options, name, collective);
  }
  MPI_Finalize();
}
