// Times a dispatch plus a combine from a graph, in turns with NCCL's two ways, and checks the
// results. The experts do nothing. Start it with deploy/launch, under MPS if ranks share a GPU.
#include <mpi.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdio>

#include "client/tools/bench/jury.h"
#include "client/tools/bench/reference/experts.h"
#include "qreduce.hpp"
#include "tests/bench/experts_peer.cuh"

namespace qr::bench {
namespace {

constexpr unsigned kDecodingTokens = 128;
constexpr size_t kRowBytes = kHidden * sizeof(nv_bfloat16);

struct Way {
  Work replay;
  int calls;
  std::vector<double> times_us{};

  double time_us() {
    std::ranges::sort(times_us);
    return times_us[times_us.size() / 2];
  }
};

class Bench {
 public:
  explicit Bench(Platform& platform)
      : platform_(platform),
        stream_(platform.make_stream()),
        comm_("experts", mpi_rank(), mpi_world()) {
    int gpus = 0;
    int multiprocessors = 0;
    cudaGetDeviceCount(&gpus);
    cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0);
    sharers_ = (mpi_world() + gpus - 1) / gpus;
    // NCCL's grids must all be resident.
    const int most = std::min<int>(64, std::bit_floor<unsigned>(multiprocessors / sharers_));
    for (const int blocks : {most / 2, most}) nccl_.push_back(join_nccl(blocks));
    copy_gbps_ = measure_copy();
  }
  ~Bench() { std::ranges::for_each(nccl_, ncclCommDestroy); }

  // Returns whether all results were right.
  bool run(unsigned tokens) {
    const unsigned world = mpi_world();
    // For a long batch, twice an expert's average.
    const unsigned capacity =
        tokens > kDecodingTokens ? world * tokens / 16 : world * kDecodingTokens;
    const qr_experts_options shape{0,       QR_BF16, kExperts, std::max(tokens, kDecodingTokens),
                                   kHidden, kTopK,   capacity};
    const qreduce::Experts experts = comm_.experts(shape);
    const Tokens own = make_tokens(shape, tokens, mpi_rank());
    const size_t rows_bytes = size_t{kExperts / world} * capacity * kRowBytes;
    const qreduce::Buffer shared_rows = comm_.allocate(rows_bytes);
    held_.clear();
    const PeerView view{static_cast<unsigned>(mpi_rank()),
                        world,
                        tokens,
                        capacity,
                        upload<uint4>(own.values),
                        upload<int>(own.ids),
                        upload<float>(own.weights),
                        allocate<uint4>(tokens * kRowBytes),
                        allocate<uint4>(rows_bytes),
                        allocate<uint4>(world * tokens * kRowBytes),
                        allocate<uint4>(world * tokens * kRowBytes),
                        allocate<int>(4 * world * tokens * kTopK),
                        allocate<float>(4 * world * tokens * kTopK),
                        allocate<int>(4 * world * tokens * kTopK),
                        upload<int>(Array(QR_I32, kExperts))};
    void* const route = allocate<void>(experts.route_bytes());
    int* const counts = allocate<int>(4 * kExperts);
    const auto ours = [&](void* rows, bool combines) {
      experts.dispatch({.ids_dtype = QR_I32,
                        .tokens = tokens,
                        .in = view.in,
                        .ids = view.ids,
                        .rows = rows,
                        .counts = counts,
                        .route = route},
                       stream_.get());
      if (!combines) return;
      experts.combine({.tokens = tokens,
                       .rows = rows,
                       .route = route,
                       .weights = view.weights,
                       .out = view.out},
                      stream_.get());
    };

    const int calls = tokens > kDecodingTokens ? 2 : 20;
    std::vector<Way> ways;
    bool is_right = true;
    const auto add = [&](const Work& call, double tolerance) {
      platform_.write(view.out, Array(QR_BF16, own.values.count()));
      call();
      is_right = matches(own, view.out, tolerance) && is_right;
      ways.push_back({platform_.capture(stream_.get(),
                                        [&] {
                                          for (int i = 0; i < calls; ++i) call();
                                        }),
                      calls});
    };
    add([&] { ours(view.rows, true); }, 0);
    add([&] { ours(shared_rows.data(), true); }, 0);
    add([&] { ours(view.rows, false); }, INFINITY);
    for (const bool pads : {false, true}) {
      for (ncclComm_t nccl : nccl_)
        add([&] { route_by_nccl(view, pads, nccl, static_cast<cudaStream_t>(stream_.get())); },
            0.02);
    }
    for (int repeat = 0; repeat < 5; ++repeat)
      std::ranges::for_each(ways, [&](Way& way) { time(way); });
    comm_.throw_if_failed();
    print(tokens, ways);
    return is_right;
  }

 private:
  static ncclComm_t join_nccl(int blocks) {
    ncclUniqueId id{};
    if (mpi_rank() == 0) must(ncclGetUniqueId(&id));
    MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.minCTAs = config.maxCTAs = blocks;
    ncclComm_t comm = nullptr;
    must(ncclCommInitRankConfig(&comm, mpi_world(), id, mpi_rank(), &config));
    return comm;
  }

  // Counting bytes read and written, with the GPU to itself.
  double measure_copy() {
    constexpr size_t kBytes = size_t{1} << 30;
    double best_us = INFINITY;
    const Memory memory = mpi_rank() == 0 ? platform_.allocate(2 * kBytes) : nullptr;
    MPI_Barrier(MPI_COMM_WORLD);
    for (int repeat = 0; memory && repeat < 5; ++repeat) {
      best_us = std::min(best_us, platform_.time_us(stream_.get(), [&] {
        platform_.copy_by_kernel(memory.get(), memory.get() + kBytes, kBytes, 0, stream_.get());
      }));
    }
    return 2 * kBytes / best_us / 1000;
  }

  template <class T>
  T* allocate(size_t size_bytes) {
    return reinterpret_cast<T*>(held_.emplace_back(platform_.allocate(size_bytes)).get());
  }
  template <class T>
  T* upload(const Array& values) {
    return reinterpret_cast<T*>(held_.emplace_back(platform_.upload(values)).get());
  }

  // Of a long batch it checks the last tokens, since the reference is slow.
  bool matches(const Tokens& own, const uint4* out, double tolerance) {
    const size_t all = own.ids.count() / kTopK;
    const size_t tokens = std::min<size_t>(all, 16);
    const auto last = [&](const Array& values, size_t width) {
      return values.slice((all - tokens) * width, tokens * width);
    };
    const Array wanted =
        combined({last(own.values, kHidden), last(own.ids, kTopK), last(own.weights, kTopK)}, kTopK,
                 [](size_t) { return 1.0; });
    const Array found = platform_.read(out + (all - tokens) * kRowAtoms, QR_BF16, wanted.count());
    double errors = 0;
    double squares = 0;
    for (size_t i = 0; i < wanted.count(); ++i) {
      errors += std::pow(found.get(i) - wanted.get(i), 2);
      squares += std::pow(own.values.get((all - tokens) * kHidden + i), 2) * kTopK;
    }
    return std::sqrt(errors / squares) <= tolerance;
  }

  void time(Way& way) {
    MPI_Barrier(MPI_COMM_WORLD);
    way.replay();
    double time_us = platform_.time_us(stream_.get(), way.replay) / way.calls;
    MPI_Allreduce(MPI_IN_PLACE, &time_us, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    way.times_us.push_back(time_us);
  }

  // What must move: a token is read and written to each of its rows, which are read and summed.
  void print(unsigned tokens, std::vector<Way>& ways) const {
    const double least_us = 2.0 * (kTopK + 1) * tokens * kRowBytes * sharers_ / copy_gbps_ / 1000;
    const double plain = ways[0].time_us();
    const double shared = ways[1].time_us();
    const double gathered = std::min(ways[3].time_us(), ways[4].time_us());
    const double padded = std::min(ways[5].time_us(), ways[6].time_us());
    if (mpi_rank() != 0) return;
    std::printf(
        "| %d | %u | %.1f | %.1f | %.1f | %.1f | %.1f | %.2f× / %.2f× | %.0f%% / %.0f%% |\n",
        mpi_world(), tokens, ways[2].time_us(), plain, shared, gathered, padded, gathered / plain,
        padded / plain, 100 * least_us / plain, 100 * least_us / shared);
    std::fflush(stdout);
  }

  Platform& platform_;
  const std::shared_ptr<void> stream_;
  const qreduce::Communicator comm_;
  std::vector<ncclComm_t> nccl_;
  std::vector<Memory> held_;
  int sharers_ = 1;
  double copy_gbps_ = 0;
};

}  // namespace
}  // namespace qr::bench

int main(int argc, char** argv) {
  using namespace qr::bench;
  MPI_Init(&argc, &argv);
  bool is_right = true;
  if (const auto platform = open_platform(QR_BACKEND_CUDA, mpi_rank())) {
    if (mpi_rank() == 0) {
      std::puts(
          "| Ranks | Tokens | Dispatch, µs | With combine | From a group buffer | NCCL, gathered | "
          "NCCL, padded "
          "| Gain | Of the copy's rate |\n|---|---|---|---|---|---|---|---|---|");
    }
    Bench bench(*platform);
    for (const unsigned tokens : {1, 8, 32, 128, 4096}) is_right = bench.run(tokens) && is_right;
  }
  if (!is_right) std::printf("rank %d: a result was wrong\n", mpi_rank());
  MPI_Finalize();
  return is_right ? 0 : 1;
}
