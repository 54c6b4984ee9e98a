#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <cstdlib>
#include <functional>
#include <numeric>
#include <random>

#include "checks.h"
#include "values.h"

namespace {

using Bytes = std::vector<unsigned char>;
using Counts = std::vector<int>;

constexpr int kMarginBytes = 64;

enum class Memory : uint8_t { kPlain, kAllocMem, kGpu };

// A way to describe pairs of ints. Ranks may use different ones in the same call.
struct Layout {
  MPI_Datatype type;
  int items;       // for one pair
  int pair_bytes;  // its extent
};

std::vector<Layout> make_layouts() {
  std::array<MPI_Datatype, 4> types{};
  const int backwards[] = {1, 0};
  MPI_Type_contiguous(2, MPI_INT, &types[0]);
  MPI_Type_create_indexed_block(2, 1, backwards, MPI_INT, &types[1]);
  MPI_Type_vector(2, 1, 2, MPI_INT, &types[2]);
  MPI_Type_create_resized(MPI_INT, -4, 8, &types[3]);
  for (MPI_Datatype& type : types) MPI_Type_commit(&type);
  return {
      {MPI_INT, 2, 8}, {types[0], 1, 8}, {types[1], 1, 8}, {types[2], 1, 12}, {types[3], 2, 16}};
}

struct Reduction {
  MPI_Datatype type;
  std::vector<MPI_Op> ops;
  size_t extent;
  // It leaves any gap as it is.
  std::function<void(unsigned char* item, int number, int index)> write;
};

template <class T>
Reduction of_numbers(MPI_Datatype type, std::vector<MPI_Op> ops) {
  return {type, std::move(ops), sizeof(T), [](unsigned char* item, int number, int) {
            const auto value = static_cast<T>(number);
            std::memcpy(item, &value, sizeof value);
          }};
}

template <class T>
Reduction of_pairs(MPI_Datatype type) {
  struct Pair {
    T value;
    int index;
  };
  return {
      type, {MPI_MINLOC, MPI_MAXLOC}, sizeof(Pair), [](unsigned char* item, int number, int at) {
        const auto value = static_cast<T>(number);
        std::memcpy(item, &value, sizeof value);
        std::memcpy(item + offsetof(Pair, index), &at, sizeof at);
      }};
}

std::vector<Reduction> make_reductions() {
  const std::vector ordered{MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX};
  const std::vector all{MPI_SUM, MPI_PROD, MPI_MIN,  MPI_MAX, MPI_LAND,
                        MPI_LOR, MPI_LXOR, MPI_BAND, MPI_BOR, MPI_BXOR};
  return {of_numbers<double>(MPI_DOUBLE, ordered),
          of_numbers<int>(MPI_INT, all),
          of_numbers<unsigned long>(MPI_UNSIGNED_LONG, all),
          of_numbers<short>(MPI_SHORT, all),
          of_numbers<bool>(MPI_C_BOOL, {MPI_LAND, MPI_LOR, MPI_LXOR}),
          of_numbers<std::complex<double>>(MPI_C_DOUBLE_COMPLEX, {MPI_SUM, MPI_PROD}),
          of_pairs<int>(MPI_2INT),
          of_pairs<double>(MPI_DOUBLE_INT),
          of_pairs<short>(MPI_SHORT_INT)};
}

// One buffer's part of a call's arguments.
struct Side {
  MPI_Datatype type;
  Counts counts{};
  Counts offsets{};
  int origin_bytes = 0;  // where the buffer's address points; some offsets may be negative
  Bytes bytes{};
};

// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a name
#define COMPARE(Name, ...) \
  compare(#Name, MPI_##Name, PMPI_##Name, [&](auto call) { call(__VA_ARGS__, MPI_COMM_WORLD); })
#define ONE(side, address) address, (side).counts[0], (side).type
#define EACH(side, address) address, (side).counts.data(), (side).offsets.data(), (side).type

class RandomCall {
 public:
  RandomCall(uint32_t seed, bool on_gpu)
      : seed_(seed), on_gpu_(on_gpu), all_(seed), own_(seed * 64 + rank_) {
    const bool is_special = all_() % 2 == 0 || own_() % 2 == 0;
    memory_ = !is_special ? Memory::kPlain : on_gpu ? Memory::kGpu : Memory::kAllocMem;
  }

  void run() {
    const auto kind = all_() % 8;
    if (kind < 3) return reduce(kind == 0, kind == 1);
    if (kind == 3) return broadcast();
    if (kind == 4) return gather();
    if (kind == 5) return scatter();
    kind == 6 ? all_gather() : all_to_all();
  }

 private:
  // Every order of magnitude is as likely.
  Counts draw_counts(size_t number) {
    const double most = (on_gpu_ ? 500.0 : 150'000.0) / world_;
    const int count = static_cast<int>(std::pow(most, std::uniform_real_distribution()(all_))) - 1;
    Counts counts(number, count);
    if (is_unequal_) {
      for (int& it : counts) it = all_() % 4 == 0 ? 0 : static_cast<int>(all_() % (count + 1));
    }
    return counts;
  }

  Bytes noise(size_t size_bytes) {
    Bytes bytes(size_bytes + size_t{2} * kMarginBytes);
    for (unsigned char& byte : bytes) byte = static_cast<unsigned char>(own_());
    return bytes;
  }

  // Unequal shares lie in reverse order, with gaps, on both sides of the address.
  Side lay_out(const Counts& pairs) {
    static const std::vector<Layout> layouts = make_layouts();
    const Layout& layout = layouts[has_odd_types_ ? own_() % layouts.size() : own_() % 2];
    Side side{layout.type, pairs, pairs};
    const int origin = is_unequal_ && pairs.size() > 1 ? pairs.back() : 0;
    int end = 0;
    for (size_t share = pairs.size(); share-- > 0;) {
      side.counts[share] *= layout.items;
      side.offsets[share] = (end - origin) * layout.items;
      end += pairs[share] + 1;
    }
    side.origin_bytes = origin * layout.pair_bytes;
    side.bytes = noise(static_cast<size_t>(end) * layout.pair_bytes);
    return side;
  }

  void broadcast() {
    out_ = lay_out(draw_counts(1));
    COMPARE(Bcast, ONE(out_, to_), root_);
  }

  void gather() {
    const Counts counts = draw_counts(world_);
    in_ = lay_out({counts[rank_]});
    out_ = lay_out(counts);
    in_place_ &= rank_ == root_;
    if (is_unequal_) return COMPARE(Gatherv, ONE(in_, send()), EACH(out_, to_), root_);
    COMPARE(Gather, ONE(in_, send()), ONE(out_, to_), root_);
  }

  void scatter() {
    const Counts counts = draw_counts(world_);
    in_ = lay_out(counts);
    out_ = lay_out({counts[rank_]});
    const auto receive = [&] { return in_place_ && rank_ == root_ ? MPI_IN_PLACE : to_; };
    if (is_unequal_) return COMPARE(Scatterv, EACH(in_, from_), ONE(out_, receive()), root_);
    COMPARE(Scatter, ONE(in_, from_), ONE(out_, receive()), root_);
  }

  void all_gather() {
    const Counts counts = draw_counts(world_);
    in_ = lay_out({counts[rank_]});
    out_ = lay_out(counts);
    if (is_unequal_) return COMPARE(Allgatherv, ONE(in_, send()), EACH(out_, to_));
    COMPARE(Allgather, ONE(in_, send()), ONE(out_, to_));
  }

  void all_to_all() {
    const Counts counts = draw_counts(static_cast<size_t>(world_) * world_);
    const auto count_of = [&](int from, int to) {
      return counts[in_place_ ? std::min(from, to) * world_ + std::max(from, to)
                              : from * world_ + to];
    };
    Counts sends(world_);
    Counts receives(world_);
    for (int peer = 0; peer < world_; ++peer) {
      sends[peer] = count_of(rank_, peer);
      receives[peer] = count_of(peer, rank_);
    }
    in_ = lay_out(sends);
    out_ = lay_out(receives);
    if (is_unequal_) return COMPARE(Alltoallv, EACH(in_, send()), EACH(out_, to_));
    COMPARE(Alltoall, ONE(in_, send()), ONE(out_, to_));
  }

  void reduce(bool has_root, bool scatters) {
    static const std::vector<Reduction> reductions = make_reductions();
    const Reduction& how = reductions[on_gpu_ ? 0 : all_() % reductions.size()];
    MPI_Op op = how.ops[all_() % how.ops.size()];
    const Counts counts = draw_counts(scatters ? world_ : 1);
    const size_t total = std::reduce(counts.begin(), counts.end());
    for (Side* const side : {&in_, &out_}) {
      *side = {how.type, counts, {}, 0, noise(total * how.extent)};
      // Small whole numbers, so that no order of reduction changes a result.
      for (size_t item = 0; item < total; ++item)
        how.write(&side->bytes[kMarginBytes + item * how.extent], static_cast<int>(own_() % 3),
                  rank_);
    }
    if (has_root) in_place_ &= rank_ == root_;
    if (scatters && in_place_) defined_bytes_ = kMarginBytes + counts[rank_] * how.extent;
    if (has_root) return COMPARE(Reduce, send(), ONE(out_, to_), op, root_);
    if (!scatters) return COMPARE(Allreduce, send(), ONE(out_, to_), op);
    if (is_unequal_) return COMPARE(Reduce_scatter, send(), to_, counts.data(), how.type, op);
    COMPARE(Reduce_scatter_block, send(), ONE(out_, to_), op);
  }

  const void* send() const { return in_place_ ? MPI_IN_PLACE : from_; }

  // Returns both buffers as the call has left them.
  std::array<Bytes, 2> run_in(Memory memory, const std::function<void()>& call) {
    std::array values{Values(in_.bytes, memory == Memory::kGpu),
                      Values(out_.bytes, memory == Memory::kGpu)};
    if (memory == Memory::kAllocMem) {
      for (auto& it : values) it.move_to_alloc_mem();
    }
    from_ = values[0].data() + kMarginBytes + in_.origin_bytes;
    to_ = values[1].data() + kMarginBytes + out_.origin_bytes;
    call();
    return {values[0].read(), values[1].read()};
  }

  void compare(const char* name, auto drop_in, auto mpi, auto call) {
    const std::array ours = run_in(memory_, [&] { call(drop_in); });
    const std::array theirs = run_in(Memory::kPlain, [&] { call(mpi); });
    const std::string what = std::string(name) + " with seed " + std::to_string(seed_);
    expect(ours[0] == in_.bytes, "the input of " + what);
    const size_t size = std::min(defined_bytes_, ours[1].size());
    expect(std::memcmp(ours[1].data(), theirs[1].data(), size) == 0, what);
  }

  const int rank_ = rank_in();
  const int world_ = size_of();
  const uint32_t seed_;
  const bool on_gpu_;     // then only what works without a GPU-aware MPI
  std::mt19937 all_;      // the same on all ranks
  std::minstd_rand own_;  // and this one is not
  const int root_ = static_cast<int>(all_() % world_);
  const bool is_unequal_ = all_() % 2 == 0 && !on_gpu_;
  bool in_place_ = all_() % 3 == 0;
  const bool has_odd_types_ = all_() % 3 == 0 && !on_gpu_;
  Memory memory_;
  Side in_{MPI_INT};
  Side out_{MPI_INT};
  size_t defined_bytes_ = SIZE_MAX;  // of the output
  const void* from_ = nullptr;
  void* to_ = nullptr;
};

}  // namespace

void random_calls(bool on_gpu) {
  const char* const given = std::getenv("QREDUCE_TEST_SEED");  // NOLINT(concurrency-mt-unsafe)
  const uint32_t seed = given != nullptr ? std::stoi(given) : 1;
  for (uint32_t call = 0; call < 600; ++call) RandomCall(seed * 1000 + call, on_gpu).run();
}
