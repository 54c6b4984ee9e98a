// A short reduce goes straight to the root, which sums all inputs. A long one passes along the
// ranks, each of which adds its input, so that all share the work. Both sum in rank order.
#include "kernels/cpu/eager.h"
#include "kernels/cpu/float_mode.h"
#include "kernels/cpu/reducer.h"

namespace qr::cpu {
namespace {

constexpr uint64_t kLeastChainBytes = 32 * kKiB;
constexpr int kLeastChainRanks = 3;
static_assert(kShortReduceCount * sizeof(double) <= pair_slot_bytes(kMaxRanks));

bool is_chained(const Call& call, int world) {
  return world >= kLeastChainRanks && call.size_bytes() >= kLeastChainBytes &&
         has_exact_partial_sums(call);
}

class Reduction {
 public:
  explicit Reduction(const EagerCall& call)
      : call_(call),
        task_(call.task),
        rank_(call.control.rank()),
        root_(task_.call.root),
        size_bytes_(task_.call.size_bytes()),
        piece_bytes_(pair_slot_bytes(call.control.world())),
        reducer_(task_.call, task_.combiner, call.control.world()),
        writes_(rank_ == root_ && in() != out() ? writes_for(size_bytes_) : Writes::kCached) {
    const int last = call.control.world() - 1;
    if (!is_chained(task_.call, last + 1)) {
      if (rank_ == root_) sources_ = all_ranks(last + 1) ^ only(rank_);
      next_ = root_;
      return;
    }
    if (rank_ != 0) sources_ = only(rank_ - 1);
    next_ = rank_ == last ? root_ : rank_ + 1;
    if (rank_ != last) reducer_ = reducer_.partial();
    if (rank_ == root_ && rank_ != last) result_from_ = only(last);
  }

  Result<> run() {
    const DefaultFloatMode mode;
    while (is_summing_ || result_from_ != 0) {
      QR_TRY(call_.control.await([&] { return blockers(); }, call_.wait()));
      if (is_summing_ && blockers_of_sum() == 0) QR_TRY(sum_piece());
      if (result_from_ != 0 && silent(call_.fifos.from, result_from_) == 0) QR_TRY(take_result());
    }
    return Ok{};
  }

 private:
  std::byte* in() const { return task_.sends[rank_].data; }
  std::byte* out() const { return task_.receives[rank_].data; }

  RankSet blockers_of_sum() const {
    return silent(call_.fifos.from, sources_) |
           (next_ != rank_ ? call_.fifos.to[next_].blockers() : 0);
  }

  // A chain's root both sums and takes the result, and goes on as soon as it can do either.
  RankSet blockers() const {
    const RankSet of_sum = is_summing_ ? blockers_of_sum() : 0;
    if (result_from_ == 0 || (is_summing_ && of_sum == 0)) return of_sum;
    return silent(call_.fifos.from, result_from_) == 0 ? 0 : of_sum | result_from_;
  }

  Result<> check_tag(int peer) const {
    if (call_.fifos.from[peer].next().tag == call_.tag) return Ok{};
    return call_.control.raise_mismatch(peer, call_.number);
  }

  // The tag covers the count unless the reduce is short, and then each source has one message.
  Error drop(int odd_one) {
    Error wrong_size =
        call_.wrong_size(odd_one, call_.fifos.from[odd_one].next().value, size_bytes_);
    for (RankSet left = sources_; left != 0; left &= left - 1) {
      const int peer = std::countr_zero(left);
      if (const Result<> tag = check_tag(peer); !tag) return tag.error();
      call_.fifos.from[peer].take();
    }
    return wrong_size;
  }

  Result<> sum_piece() {
    const size_t size = std::min(piece_bytes_, size_bytes_ - summed_);
    std::array<const std::byte*, kMaxRanks> sources;
    size_t used = 0;
    for (RankSet left = sources_ | only(rank_); left != 0; left &= left - 1) {
      const int rank = std::countr_zero(left);
      if (rank != rank_) QR_TRY(check_tag(rank));
      if (rank != rank_ && call_.fifos.from[rank].next().value != size_bytes_) return drop(rank);
      if (rank != rank_ && summed_ + size < size_bytes_) call_.fifos.from[rank].look_ahead();
      sources[used++] = rank == rank_ ? in() + summed_ : call_.fifos.from[rank].data(size);
    }
    if (next_ == rank_) {
      std::byte* const sums = out() + summed_;
      reducer_(Sources(sources).first(used), {{&sums, 1}, writes_}, size);
    } else {
      FifoWriter& fifo = call_.fifos.to[next_];
      std::byte* const slot = fifo.data(size);
      if (used == 1) {
        cpu::copy(slot, sources[0], size);
      } else {
        reducer_(Sources(sources).first(used), {{}, Writes::kCached, {&slot, 1}}, size);
      }
      fifo.post(call_.tag, size_bytes_);
      if (size == size_bytes_) fifo.speed_up(size);
      fifo.wake_readers();
    }
    each_rank(sources_, [&](int peer) { call_.fifos.from[peer].take(); });
    is_summing_ = (summed_ += size) < size_bytes_;
    return Ok{};
  }

  Result<> take_result() {
    const int last = std::countr_zero(result_from_);
    QR_TRY(check_tag(last));
    FifoReader& fifo = call_.fifos.from[last];
    const size_t size = std::min(piece_bytes_, size_bytes_ - taken_);
    cpu::copy(out() + taken_, fifo.data(size), size, writes_);
    fifo.take();
    if ((taken_ += size) == size_bytes_) result_from_ = 0;
    return Ok{};
  }

  const EagerCall& call_;
  const EagerTask& task_;
  const int rank_;
  const int root_;
  const uint64_t size_bytes_;
  const uint64_t piece_bytes_;
  Reducer reducer_;
  const Writes writes_;

  RankSet sources_ = 0;      // whose messages this rank adds to its input
  int next_ = 0;             // who gets that sum; the rank itself if it is the result
  RankSet result_from_ = 0;  // at a chain's root, the last rank, until all of the result has come
  bool is_summing_ = true;
  uint64_t summed_ = 0;
  uint64_t taken_ = 0;
};

}  // namespace

Result<> reduce_eagerly(const EagerCall& call) { return Reduction(call).run(); }

}  // namespace qr::cpu
