#include "kernels/cpu/experts.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "kernels/codec/codec.h"
#include "kernels/codec/minifloat.h"
#include "kernels/cpu/arithmetic.h"
#include "kernels/cpu/float_mode.h"

namespace qr::cpu {
namespace {

struct Inbox {
  ExpertHandshake* handshakes;
  uint32_t* counts;
  uint32_t* seats;
  std::byte* slots;
  size_t slot_bytes;

  std::byte* slot(size_t index) const { return slots + index * slot_bytes; }
};

class CpuExpertExecutor final : public ExpertExecutor {
 public:
  CpuExpertExecutor(ControlBlock& control, const ExpertShape& shape, std::vector<Mapping> inboxes)
      : control_(control),
        shape_(shape),
        layout_(shape),
        rank_(control.rank()),
        inboxes_(std::move(inboxes)),
        values_(shape.hidden),
        sums_(shape.hidden),
        decoded_(shape.row_bytes()) {}

  Result<> run(const ExpertCall& call, Halves halves, std::span<const Mapping> rows_buffer,
               void*) override {
    const DefaultFloatMode mode;
    call_ = call;
    if (halves != Halves::kReceive) {
      QR_TRY(call.dispatches() ? send_tokens() : send_results());
      signal();
    }
    if (halves == Halves::kSend) return Ok{};
    QR_TRY(await_peers());
    QR_TRY(call.dispatches() ? spread() : sum(rows_buffer));
    ++exchange_;
    if (call.signature.rows == BufferId::kNone) return Ok{};
    call_.signature.step = ExpertStep::kRelease;
    signal();
    QR_TRY(await_peers());
    ++exchange_;
    // A peer that has failed may have changed its rows while this rank read them.
    return control_.status();
  }

  // The call returns its error.
  Result<> poison(const ExpertCall&, void*) override { return Ok{}; }

 private:
  Inbox inbox(uint32_t owner) const {
    std::byte* const start = inboxes_[owner].get() + layout_.inbox_of(exchange_);
    return {reinterpret_cast<ExpertHandshake*>(start),
            reinterpret_cast<uint32_t*>(start + layout_.counts_offset),
            reinterpret_cast<uint32_t*>(start + layout_.seats_offset), start + layout_.slots_offset,
            layout_.slot_bytes};
  }
  RouteHeader& route() const { return *reinterpret_cast<RouteHeader*>(call_.route); }
  Seat* route_seats() const { return reinterpret_cast<Seat*>(call_.route + shape_.seats_offset()); }
  Origin* origins() const {
    return reinterpret_cast<Origin*>(call_.route + shape_.origins_offset());
  }
  std::byte* row_at(std::byte* rows, size_t row) const { return rows + row * shape_.row_bytes(); }
  uint32_t groups() const { return shape_.hidden / kFp8GroupValues; }
  LossyFormat format() const { return {shape_.dtype, call_.signature.codec}; }

  Error refuse(Subject subject, const Signature& details) const {
    return control_.raise(
        make_failure(Status::kInvalidArgument, only(control_.rank()), subject, details));
  }

  // ---- The handshake.

  uint64_t ours(uint32_t word) const {
    if (word == kSignatureWord) return call_.signature.pack();
    if (call_.dispatches()) return word == kSizeWord ? call_.tokens : 0;
    return word == kSizeWord ? call_.rows_offset : route().number;
  }
  // The top byte is 0 if the word belongs to this exchange.
  uint64_t theirs(uint32_t peer, uint32_t word) const {
    return load_acquire(inbox(rank_).handshakes[peer].words[word]) ^ expert_tag(exchange_);
  }

  // The signature goes last, and says that all before it has arrived.
  void signal() const {
    for (uint32_t peer = 0; peer < shape_.world; ++peer) {
      for (const uint32_t word : {kSizeWord, kRouteNumberWord, kSignatureWord})
        store_release(inbox(peer).handshakes[rank_].words[word],
                      ours(word) | expert_tag(exchange_));
    }
    ring_doorbell(control_.own().doorbell);
  }

  Result<> await_peers() const {
    const auto missing = [&] {
      RankSet absent = 0;
      for (int peer = 0; peer < control_.world(); ++peer)
        absent |= theirs(peer, kSignatureWord) >> kSignatureWordBits != 0 ? only(peer) : 0;
      return absent;
    };
    QR_TRY(control_.await(missing, {.call = 0, .subject = Subject::kExperts}));
    for (int peer = 0; peer < control_.world(); ++peer) {
      const Signature own{ours(kSignatureWord), ours(kRouteNumberWord)};
      const Signature other{theirs(peer, kSignatureWord), theirs(peer, kRouteNumberWord)};
      if (own == other) continue;
      return control_.raise(
          make_failure(Status::kMismatch, only(peer), Subject::kExperts, own, other));
    }
    return Ok{};
  }

  // ---- Rows on the wire.

  void encode_fp8(const std::byte* row, std::byte* slot) {
    widen(shape_.dtype, row, values_);
    for (size_t group = 0; group < groups(); ++group) {
      const auto values = std::span(values_).subspan(group * kFp8GroupValues, kFp8GroupValues);
      uint32_t largest = 0;  // as bits, among which NaN is the largest
      for (const float value : values)
        largest = std::max(largest, bits_as<uint32_t>(value) & ~kSignBit);
      const float scale = fp8_scale_of(bits_as<float>(largest));
      std::ranges::transform(values, slot + group * kFp8GroupValues,
                             [&](float value) { return std::byte{to_e4m3(value / scale)}; });
      std::memcpy(slot + shape_.hidden + group * sizeof scale, &scale, sizeof scale);
    }
  }

  // Returns the size on the wire.
  size_t put(const std::byte* row, std::byte* slot) {
    if (call_.signature.is_fp8) {
      encode_fp8(row, slot);
      return shape_.hidden + groups() * sizeof(float);
    }
    if (!is_lossy(call_.signature.codec)) {
      cpu::copy(slot, row, shape_.row_bytes());
      return shape_.row_bytes();
    }
    encode(format(), row, slot, shape_.hidden);
    return round_up<size_t>(shape_.hidden, kBlockValues) / 16 *
           bytes_of_16_values(call_.signature.codec);
  }

  const std::byte* decoded(const std::byte* slot) {
    if (!is_lossy(call_.signature.codec)) return slot;
    decode(format(), slot, decoded_.data(), shape_.hidden);
    return decoded_.data();
  }

  // ---- Dispatch.

  int64_t id_of(size_t choice) const {
    return call_.has_long_ids ? reinterpret_cast<const int64_t*>(call_.ids)[choice]
                              : reinterpret_cast<const int32_t*>(call_.ids)[choice];
  }

  // Returns the ranks that need the token.
  Result<RankSet> seat_token(uint32_t token, Seat* seats) {
    RankSet ranks = 0;
    for (uint32_t k = 0; k < shape_.top_k; ++k) {
      const int64_t id = id_of(size_t{token} * shape_.top_k + k);
      seats[k] = {};
      if (id == -1) continue;
      const auto expert = static_cast<uint64_t>(id);
      if (expert >= shape_.experts())
        return refuse(Subject::kExpertId, {token, expert, shape_.experts()});
      const Seat* const same = std::find_if(seats, seats + k, [&](Seat earlier) {
        return earlier.exists() && earlier.expert() == expert;
      });
      seats[k] = same != seats + k ? *same : Seat::of(expert, k, counts_[expert]++);
      ranks |= only(static_cast<int>(expert / shape_.local_experts));
    }
    return ranks;
  }

  Result<> send_tokens() {
    counts_.assign(shape_.experts(), 0);
    seats_.resize(size_t{call_.tokens} * shape_.top_k);
    for (uint32_t token = 0; token < call_.tokens; ++token) {
      RankSet ranks = QR_TRY(seat_token(token, &seats_[size_t{token} * shape_.top_k]));
      if (ranks == 0) continue;
      const size_t slot = size_t{rank_} * shape_.max_tokens + token;
      std::byte* const first = inbox(std::countr_zero(ranks)).slot(slot);
      const size_t wire_bytes = put(row_at(call_.values, token), first);
      while ((ranks &= ranks - 1) != 0)
        cpu::copy(inbox(std::countr_zero(ranks)).slot(slot), first, wire_bytes);
    }
    const size_t experts = shape_.local_experts;
    for (uint32_t peer = 0; peer < shape_.world; ++peer) {
      std::ranges::transform(seats_, inbox(peer).seats + size_t{rank_} * shape_.choices(),
                             &Seat::bits);
      std::copy_n(&counts_[peer * experts], experts, inbox(peer).counts + rank_ * experts);
    }
    return Ok{};
  }

  void deliver(const std::byte* token, size_t row) const {
    if (!call_.signature.is_fp8)
      return cpu::copy(row_at(call_.rows, row), token, shape_.row_bytes());
    cpu::copy(call_.rows + row * shape_.hidden, token, shape_.hidden);
    std::memcpy(call_.scales + row * groups(), token + shape_.hidden, groups() * sizeof(float));
  }

  Result<> spread() {
    const Inbox own = inbox(rank_);
    const uint32_t experts = shape_.local_experts;
    for (uint32_t expert = 0; expert < experts; ++expert) {
      uint64_t total = 0;
      for (uint32_t peer = 0; peer < shape_.world; ++peer)
        total += own.counts[peer * experts + expert];
      if (total > shape_.capacity)
        return refuse(Subject::kCapacity, {rank_ * experts + expert, total, shape_.capacity});
    }
    std::fill_n(call_.counts, experts, 0);
    uint32_t rows = 0;
    for (uint32_t peer = 0; peer < shape_.world; ++peer) {
      const uint32_t first_slot = peer * shape_.max_tokens;
      for (uint32_t slot = first_slot; slot < first_slot + theirs(peer, kSizeWord); ++slot) {
        const std::byte* token = nullptr;
        for (uint32_t k = 0; k < shape_.top_k; ++k) {
          const Seat seat{own.seats[slot * shape_.top_k + k]};
          const uint32_t expert = seat.expert() - rank_ * experts;
          if (!seat.exists() || expert >= experts || seat.first_choice() != k) continue;
          if (token == nullptr) token = decoded(own.slot(slot));
          const uint32_t row = expert * shape_.capacity + call_.counts[expert]++;
          deliver(token, row);
          origins()[rows++] = {row, slot * shape_.top_k + k};
        }
      }
    }
    std::ranges::copy(seats_, route_seats());
    route() = {route_number(exchange_), call_.tokens, rows, 0};
    return Ok{};
  }

  // ---- Combine. The route is the caller's memory, so nothing in it is trusted.

  Result<> send_results() {
    if (route().number % 2 == 0 || route().tokens != call_.tokens)
      return refuse(Subject::kRoute, {call_.tokens});
    for (const Origin origin :
         std::span(origins(), std::min(route().rows, shape_.most_origins()))) {
      const uint32_t peer = origin.choice / shape_.choices();
      const uint32_t slot = origin.choice % shape_.choices();
      if (peer >= shape_.world || origin.row >= shape_.rows()) continue;
      if (call_.reads_in_place(peer, rank_)) {
        inbox(peer).seats[slot] = origin.row;
      } else {
        put(row_at(call_.rows, origin.row), inbox(peer).slot(slot));
      }
    }
    return Ok{};
  }

  const std::byte* result_of(uint32_t token, Seat seat, std::span<const Mapping> rows_buffer) {
    const uint32_t peer = std::min(seat.expert() / shape_.local_experts, shape_.world - 1);
    const uint32_t slot = token * shape_.top_k + std::min(seat.first_choice(), shape_.top_k - 1);
    if (!call_.reads_in_place(rank_, peer)) return decoded(inbox(rank_).slot(slot));
    std::byte* const rows =
        peer == rank_ ? call_.rows : rows_buffer[peer].get() + theirs(peer, kSizeWord);
    return row_at(rows, std::min(inbox(rank_).seats[slot], shape_.rows() - 1));
  }

  Result<> sum(std::span<const Mapping> rows_buffer) {
    for (uint32_t token = 0; token < call_.tokens; ++token) {
      std::ranges::fill(sums_, 0.0F);
      for (uint32_t choice = token * shape_.top_k; choice < (token + 1) * shape_.top_k; ++choice) {
        const Seat seat = route_seats()[choice];
        if (!seat.exists()) continue;
        widen(shape_.dtype, result_of(token, seat, rows_buffer), values_);
        const float weight = call_.weights[choice];
        for (size_t i = 0; i < sums_.size(); ++i) sums_[i] += weight * values_[i];
      }
      narrow(shape_.dtype, sums_, row_at(call_.values, token));
    }
    return Ok{};
  }

  ControlBlock& control_;
  const ExpertShape shape_;
  const InboxLayout layout_;
  const uint32_t rank_;
  const std::vector<Mapping> inboxes_;
  uint64_t exchange_ = 0;
  ExpertCall call_{};
  std::vector<uint32_t> counts_;  // of this rank's tokens, by expert
  std::vector<Seat> seats_;
  std::vector<float> values_;  // these three hold one row
  std::vector<float> sums_;
  std::vector<std::byte> decoded_;
};

}  // namespace

std::unique_ptr<ExpertExecutor> make_expert_executor(ControlBlock& control,
                                                     const ExpertShape& shape,
                                                     std::vector<Mapping> inboxes) {
  return std::make_unique<CpuExpertExecutor>(control, shape, std::move(inboxes));
}

}  // namespace qr::cpu
