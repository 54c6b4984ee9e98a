// The one block between an exchange's wide kernels. It tells the peers that this rank's rows have
// arrived, waits for theirs, and works out where a dispatch puts them.
#include "kernels/codec/numbers.h"
#include "kernels/gpu/channel/waiter.cuh"
#include "kernels/gpu/experts/teams.cuh"

namespace qr::gpu {
namespace {

// It is also the Diagnosis of its wait. A thread takes one word of one peer's handshake.
struct Handshake {
  const ExpertArgs* args;
  uint64_t exchange;
  static constexpr uint32_t block = 0;                          // NOLINT(*-identifier-naming)
  static constexpr Impatience impatience = Impatience::kStays;  // NOLINT(*-identifier-naming)

  // Pairs with the acquire in await(). The release also covers the kernel before this one.
  QR_DEVICE void send(uint32_t peer, uint32_t word) const {
    store_release(Inbox(*args, peer, exchange).handshake_word(args->rank, word),
                  ours(word) | expert_tag(exchange));
  }

  // A word that differs counts as not yet there, and the slow path reports it.
  QR_DEVICE uint64_t await(Waiter& waiter, uint32_t peer, uint32_t word) const {
    const uint64_t compared = word == kSizeWord ? ~0ULL << kSignatureWordBits : ~0ULL;
    const uint64_t expected = ours(word);
    uint64_t found = 0;
    waiter.spin_until(*this, [&] {
      found = load_acquire(incoming(peer, word)) ^ expert_tag(exchange);
      return ((found ^ expected) & compared) == 0 ? 0 : 1U << peer;
    });
    return found;
  }

  QR_DEVICE const GroupView& group() const { return args->group; }

  QR_DEVICE Suspects suspects() const {
    Suspects found{};
    QR_NO_UNROLL
    for (uint32_t i = 0; i < args->shape.world * kSizeWord; ++i) {
      const uint64_t word = theirs(i / kSizeWord, i % kSizeWord);
      if (word >> kSignatureWordBits != 0) found.absent |= 1U << i / kSizeWord;
      if (word != ours(i % kSizeWord)) found.different |= 1U << i / kSizeWord;
    }
    found.different &= ~found.absent;
    return found;
  }

  QR_DEVICE void describe(Failure& record) const {
    record.subject = Subject::kExperts;
    record.ours[kSignatureWord] = ours(kSignatureWord);
    record.theirs[kSignatureWord] = theirs(first_culprit(record), kSignatureWord);
  }

 private:
  QR_DEVICE uint64_t ours(uint32_t word) const {
    const ExpertCall& call = args->call;
    if (word == kSignatureWord) return call.signature.pack();
    if (call.dispatches()) return word == kSizeWord ? call.tokens : 0;
    return word == kSizeWord ? call.rows_offset : route_header(*args).number;
  }
  QR_DEVICE const uint64_t* incoming(uint32_t peer, uint32_t word) const {
    return Inbox(*args, args->rank, exchange).handshake_word(peer, word);
  }
  // The top byte is 0 if the word belongs to this exchange.
  QR_DEVICE uint64_t theirs(uint32_t peer, uint32_t word) const {
    return load_relaxed(incoming(peer, word)) ^ expert_tag(exchange);
  }
};

template <class Describe>
QR_DEVICE void refuse(const ExpertArgs& args, Describe describe) {
  report(args.group, Status::kInvalidArgument, 1U << args.rank, describe);
}

QR_DEVICE bool has_own_route(const ExpertArgs& args) {
  const RouteHeader& route = route_header(args);
  if (route.number % 2 == 1 && route.tokens == args.call.tokens) return true;
  refuse(args, [&](Failure& record) {
    record.subject = Subject::kRoute;
    record.ours[0] = args.call.tokens;
  });
  return false;
}

// An expert's rows are those of rank 0's tokens, in order, then rank 1's, and so on.
class RowPlan {
 public:
  QR_DEVICE RowPlan(const ExpertArgs& args, uint64_t exchange, uint32_t* counts)
      : args_(args), exchange_(exchange), experts_(args.shape.local_experts), counts_(counts) {}

  // Every thread must call.
  QR_DEVICE void write(bool is_well) const {
    QR_NO_UNROLL
    for (uint32_t i = threadIdx.x; is_well && i < args_.shape.experts(); i += kThreads)
      counts_[i] = Inbox(args_, args_.rank, exchange_).count(i);
    __syncthreads();
    uint32_t* const totals = counts_ + kMaxExperts;
    bool fits = is_well;
    QR_NO_UNROLL
    for (uint32_t expert = threadIdx.x; is_well && expert < experts_; expert += kThreads) {
      totals[expert] = total_of(expert);
      fits = check_capacity(expert, totals[expert]) && fits;
    }
    is_well = __syncthreads_and(fits) != 0;
    QR_NO_UNROLL
    for (uint32_t expert = threadIdx.x; expert < experts_; expert += kThreads) {
      args_.call.counts[expert] = is_well ? totals[expert] : 0;
      if (is_well) place(expert, totals);
    }
    if (threadIdx.x != 0) return;
    uint32_t most = 0;
    QR_NO_UNROLL
    for (uint32_t rank = 0; is_well && rank < args_.shape.world; ++rank)
      most = max(most, counts_[2 * kMaxExperts + rank]);
    args_.state->most_tokens = most;
    if (!is_well) route_header(args_) = {};
  }

 private:
  QR_DEVICE uint32_t total_of(uint32_t expert) const {
    uint32_t total = 0;
    for (uint32_t rank = 0; rank < args_.shape.world; ++rank)
      total += counts_[rank * experts_ + expert];
    return total;
  }

  QR_DEVICE bool check_capacity(uint32_t expert, uint32_t total) const {
    if (total <= args_.shape.capacity) return true;
    refuse(args_, [&](Failure& record) {
      record.subject = Subject::kCapacity;
      record.ours[0] = args_.rank * experts_ + expert;
      record.ours[1] = total;
      record.ours[2] = args_.shape.capacity;
    });
    return false;
  }

  QR_DEVICE void place(uint32_t expert, const uint32_t* totals) const {
    Origin first{expert * args_.shape.capacity, 0};
    QR_UNROLL_BY(8)
    for (uint32_t earlier = 0; earlier < expert; ++earlier) first.choice += totals[earlier];
    QR_NO_UNROLL
    for (uint32_t rank = 0; rank < args_.shape.world; ++rank) {
      args_.state->firsts[rank * experts_ + expert] = first;
      const uint32_t count = counts_[rank * experts_ + expert];
      first = {first.row + count, first.choice + count};
    }
    if (expert + 1 == experts_)
      route_header(args_) = {route_number(exchange_), args_.call.tokens, first.choice, 0};
  }

  const ExpertArgs& args_;
  const uint64_t exchange_;
  const uint32_t experts_;
  uint32_t* const counts_;  // in shared memory: [rank][expert], the totals, and each rank's tokens
};

// Each of the last threads reads one word of the abort flags, since each read crosses PCIe.
QR_DEVICE bool sees_abort_flag(const GroupView& group) {
  const uint32_t word = kThreads - 1 - threadIdx.x;
  return word < sizeof(AbortFlags) / sizeof(uint64_t) &&
         load_relaxed(reinterpret_cast<const uint64_t*>(&group.page->abort_flags) + word) != 0;
}

// A peer that has failed may have changed its rows while this rank read them.
QR_DEVICE void check_rows_were_kept(const ExpertArgs& args, const Handshake& handshake,
                                    bool is_well, bool sees_flag) {
  if (__syncthreads_and(is_well && !sees_flag) != 0) return;
  if (ask_once([&] { return is_well && !should_abort(handshake, 0, false); })) return;
  const uint64_t pattern = nan_pattern(args.shape.dtype);
  QR_NO_UNROLL
  for (uint64_t at = threadIdx.x; at < uint64_t{args.call.tokens} * args.shape.row_bytes();
       at += kThreads)
    store_to(args.call.values + at, static_cast<uint8_t>(pattern >> at % 8 * 8));
}

QR_KERNEL(kThreads) void expert_handshake(QR_KERNEL_ARGUMENT(ExpertArgs) args) {
  QR_SHARED(counts, uint32_t[2 * kMaxExperts + kMaxGpuRanks]);
  await_previous_kernel();
  ExpertState& state = *args.state;
  const ExpertStep step = args.call.signature.step;
  const Handshake handshake{&args, state.exchanges};
  const uint32_t peer = threadIdx.x / kExpertWords;
  const uint32_t word = threadIdx.x % kExpertWords;
  Waiter waiter{!has_failed(args.group)};
  const bool sees_flag = step == ExpertStep::kRelease && sees_abort_flag(args.group);
  if (peer < args.shape.world) {
    waiter.ok = waiter.ok && (step != ExpertStep::kCombine || has_own_route(args));
    if (waiter.ok && args.signals) handshake.send(peer, word);
    const uint64_t theirs = args.waits ? handshake.await(waiter, peer, word) : 0;
    if (args.waits && word == kSizeWord) {
      state.rows_offsets[peer] = theirs;
      counts[2 * kMaxExperts + peer] = state.tokens[peer] = static_cast<uint32_t>(theirs);
    }
  }
  if (!args.waits) return;
  const bool is_well = __syncthreads_and(waiter.ok) != 0;
  admit_next_kernel();
  if (threadIdx.x == 0) state.exchanges = handshake.exchange + 1;
  if (step == ExpertStep::kDispatch) RowPlan(args, handshake.exchange, counts).write(is_well);
  if (step == ExpertStep::kRelease) check_rows_were_kept(args, handshake, is_well, sees_flag);
}

}  // namespace

const void* expert_handshake_address() { return reinterpret_cast<const void*>(&expert_handshake); }

}  // namespace qr::gpu
