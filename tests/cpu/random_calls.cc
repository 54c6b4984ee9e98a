#include "tests/cpu/random_calls.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "tests/support/bench.h"

namespace qr::test {
namespace {

using Counts = std::vector<uint64_t>;

// Neither commutative nor associative, so any order but the ranks' gives another result.
void fold(const void* in, void* in_out, size_t items, void*) {
  for (size_t i = 0; i < items; ++i) {
    std::array<uint32_t, 2> pair{};
    std::byte* const result = static_cast<std::byte*>(in_out) + 4 * i;
    std::memcpy(&pair[0], result, 4);
    std::memcpy(&pair[1], static_cast<const std::byte*>(in) + 4 * i, 4);
    pair[0] = 31 * pair[0] + pair[1];
    std::memcpy(result, &pair[0], 4);
  }
}
constexpr qr_combiner kFold{sizeof(qr_combiner), 4, 1, fold, nullptr};

// Plain memory or the host heap, with guard bytes on both sides.
class Guarded {
 public:
  Guarded(size_t size_bytes, bool in_heap, size_t margin_bytes)
      : expected_(size_bytes + 2 * margin_bytes, std::byte{0x5a}),
        plain_(expected_),
        heap_(in_heap ? qreduce::allocate_host(expected_.size()) : nullptr),
        margin_bytes_(margin_bytes) {
    if (heap_) std::ranges::copy(expected_, first());
  }

  std::byte* data() { return first() + margin_bytes_; }
  void expect(size_t offset, const Array& values) {
    std::copy_n(values.data(), values.size_bytes(), &expected_[margin_bytes_ + offset]);
  }
  void write(size_t offset, const Array& values) {
    expect(offset, values);
    std::copy_n(values.data(), values.size_bytes(), data() + offset);
  }
  bool is_as_expected() { return std::memcmp(expected_.data(), first(), expected_.size()) == 0; }

 private:
  std::byte* first() { return heap_ ? static_cast<std::byte*>(heap_.get()) : plain_.data(); }

  std::vector<std::byte> expected_;
  std::vector<std::byte> plain_;
  qreduce::HostMemory heap_;
  size_t margin_bytes_;
};

class RandomCall {
 public:
  RandomCall(const qreduce::Communicator& comm, uint64_t seed, size_t most_bytes)
      : comm_(comm),
        rank_(comm.info().rank),
        world_(comm.info().world),
        seed_(seed),
        random_(seed),
        most_bytes_(most_bytes),
        heap_ranks_(pick({uint64_t{0}, ~uint64_t{0}, uint64_t{random_()}})) {
    call_.dtype = pick({QR_F32, QR_BF16, QR_F64, QR_I32, QR_U8});
    call_.codec = QR_CODEC_EXACT;
  }

  void run() {
    call_.collective = pick({QR_ALL_REDUCE, QR_REDUCE_SCATTER, QR_REDUCE, QR_BROADCAST, QR_GATHER,
                             QR_SCATTER, QR_ALL_GATHER, QR_ALL_TO_ALL, QR_BARRIER});
    if (is(QR_BARRIER)) return comm_.barrier();
    call_.eager = is(QR_GATHER, QR_SCATTER) || (!is(QR_ALL_REDUCE, QR_REDUCE_SCATTER) && below(3));
    if (is(QR_REDUCE, QR_BROADCAST, QR_GATHER, QR_SCATTER))
      call_.root = static_cast<int>(below(world_));
    is(QR_ALL_REDUCE, QR_REDUCE_SCATTER, QR_REDUCE) ? reduce() : copy();
  }

 private:
  uint64_t below(uint64_t end) { return random_() % end; }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }
  bool is(auto... collectives) const { return ((call_.collective == collectives) || ...); }
  size_t bytes_of(uint64_t count) const { return count * value_bytes(call_.dtype); }

  // Every order of magnitude is as likely.
  Counts draw_counts(size_t number, int shares, bool are_unequal) {
    const double most = static_cast<double>(most_bytes_) / shares;
    const double size_bytes = std::pow(most, std::uniform_real_distribution()(random_));
    const uint64_t unit = call_.combiner != nullptr ? kFold.item_bytes : 1;
    const uint64_t items = static_cast<uint64_t>(size_bytes) / bytes_of(unit);
    Counts counts(number, items * unit);
    if (are_unequal) {
      for (uint64_t& count : counts) count = below(4) == 0 ? 0 : below(items + 1) * unit;
    }
    return counts;
  }

  Guarded allocate(uint64_t count) {
    return {bytes_of(count), (heap_ranks_ >> rank_ & 1) != 0, bytes_of(1 + below(16))};
  }

  void reduce() {
    call_.op = pick({QR_SUM, QR_SUM, QR_MAX});
    if (below(4) == 0) {
      call_.dtype = QR_U8;
      call_.op = QR_SUM;
      call_.combiner = &kFold;
    }
    const bool scatters = is(QR_REDUCE_SCATTER);
    const bool are_unequal = scatters && below(2) == 0;
    const int shares = scatters ? world_ : 1;
    const Counts counts = draw_counts(shares, shares, are_unequal);
    call_.count = are_unequal ? 0 : counts[0];
    call_.send_counts = are_unequal ? counts.data() : nullptr;
    const uint64_t total = std::reduce(counts.begin(), counts.end());
    const int own = scatters ? rank_ : 0;
    const uint64_t first = std::reduce(counts.begin(), counts.begin() + own);

    std::vector<Array> inputs;
    inputs.reserve(world_);
    Guarded in = allocate(total);
    for (int rank = 0; rank < world_; ++rank) {
      const Array input = make_input(call_.dtype, total, seed_ + rank);
      if (rank == rank_) in.write(0, input);
      inputs.push_back(input.slice(first, counts[own]));
    }
    Guarded separate = allocate(counts[own]);
    Guarded& out = below(3) == 0 ? in : separate;
    if (!is(QR_REDUCE) || rank_ == call_.root) out.expect(0, reduced(inputs));
    submit(in, out);
  }

  Array reduced(const std::vector<Array>& inputs) const {
    if (call_.combiner == nullptr) return exact_all_reduce(inputs, call_.op);
    Array result = inputs[0];
    for (int rank = 1; rank < world_; ++rank)
      fold(inputs[rank].data(), result.data(), result.count() / kFold.item_bytes, nullptr);
    return result;
  }

  // Unequal shares lie in reverse order, with gaps. The last offset is the end.
  Counts offsets_of(const Counts& counts, bool are_unequal) const {
    Counts offsets(world_ + 1);
    for (int i = 0; i < world_; ++i) {
      const int rank = are_unequal ? world_ - 1 - i : i;
      offsets[rank] = offsets[world_];
      offsets[world_] += counts[rank] + (are_unequal ? 3 : 0);
    }
    return offsets;
  }

  void copy() {
    const bool splits_in = is(QR_SCATTER, QR_ALL_TO_ALL);
    const bool splits_out = is(QR_GATHER, QR_ALL_GATHER, QR_ALL_TO_ALL);
    const bool are_unequal =
        !is(QR_BROADCAST) && (call_.eager != 0 || is(QR_ALL_TO_ALL)) && below(2) == 0;
    const Counts counts = draw_counts(static_cast<size_t>(world_) * world_,
                                      is(QR_BROADCAST) ? 1 : world_, are_unequal);
    const auto index = [&](int from, int to) {
      return (splits_out ? from : 0) * world_ + (splits_in ? to : 0);
    };
    const auto share = [&](int from, int to) {
      return make_input(call_.dtype, counts[index(from, to)], seed_ + index(from, to));
    };
    const auto flows = [&](int from, int to) {
      return is(QR_BROADCAST, QR_SCATTER) ? from == call_.root : !is(QR_GATHER) || to == call_.root;
    };

    Counts sends(world_);
    Counts receives(world_);
    for (int peer = 0; peer < world_; ++peer) {
      sends[peer] = counts[index(rank_, peer)];
      receives[peer] = counts[index(peer, rank_)];
    }
    const Counts send_offsets = offsets_of(sends, are_unequal);
    const Counts receive_offsets = offsets_of(receives, are_unequal);
    Guarded in = allocate(splits_in ? send_offsets[world_] : sends[0]);
    Guarded out = allocate(splits_out ? receive_offsets[world_] : receives[0]);
    for (int peer = 0; peer < world_; ++peer) {
      if (flows(rank_, peer))
        in.write(splits_in ? bytes_of(send_offsets[peer]) : 0, share(rank_, peer));
      if (flows(peer, rank_))
        out.expect(splits_out ? bytes_of(receive_offsets[peer]) : 0, share(peer, rank_));
    }
    if (!are_unequal || !is(QR_ALL_TO_ALL)) call_.count = sends[rank_];
    if (are_unequal && splits_in) {
      call_.send_counts = sends.data();
      call_.send_offsets = send_offsets.data();
    }
    if (are_unequal && splits_out) {
      call_.receive_counts = receives.data();
      call_.receive_offsets = receive_offsets.data();
    }
    submit(in, out);
  }

  void submit(Guarded& in, Guarded& out) {
    call_.in = in.data();
    call_.out = out.data();
    SCOPED_TRACE(testing::Message()
                 << "seed " << seed_ << ", rank " << rank_ << " of " << world_ << ", collective "
                 << call_.collective << ", eager " << call_.eager << ", count " << call_.count);
    ASSERT_NO_THROW(comm_.submit(call_));
    EXPECT_TRUE(in.is_as_expected());
    EXPECT_TRUE(out.is_as_expected());
  }

  const qreduce::Communicator& comm_;
  const int rank_;
  const int world_;
  const uint64_t seed_;
  std::mt19937_64 random_;
  const size_t most_bytes_;
  const uint64_t heap_ranks_;  // a bit for each rank whose buffers are in the host heap
  qr_call call_{};
};

}  // namespace

void make_random_calls(const qreduce::Communicator& comm, uint64_t seed, int calls,
                       size_t most_bytes) {
  for (int call = 0; call < calls && !testing::Test::HasFailure(); ++call)
    RandomCall(comm, seed * 1'000'000 + call, most_bytes).run();
}

}  // namespace qr::test
