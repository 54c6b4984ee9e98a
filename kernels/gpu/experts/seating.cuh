// The first block of a dispatch: it gives each choice of this rank's tokens a Seat, and tells all
// ranks the seats, and each rank its experts' counts.
#pragma once

#include "kernels/gpu/channel/waiter.cuh"
#include "kernels/gpu/experts/teams.cuh"

namespace qr::gpu {

class Seating {
 public:
  // It takes this many tokens at a time, with a bit for each in each expert's mask.
  static constexpr uint32_t kRoundTokens = 128;
  static constexpr uint32_t kMaskWords = kRoundTokens / 32;

  struct Shared {
    uint32_t masks[kMaxExperts][kMaskWords];
    uint32_t counts[kMaxExperts];  // of the earlier rounds
  };

  QR_DEVICE Seating(const ExpertArgs& args, Shared& shared)
      : args_(args), shape_(args.shape), shared_(shared), exchange_(args.state->exchanges) {}

  QR_DEVICE void run() const {
    each_expert([&](uint32_t expert) {
      shared_.counts[expert] = 0;
      QR_UNROLL
      for (uint32_t& word : shared_.masks[expert]) word = 0;
    });
    QR_NO_UNROLL
    for (uint32_t first = 0; first < args_.call.tokens; first += kRoundTokens) {
      each_choice(first, [&](uint32_t choice, uint32_t token) { mark(choice, token, first); });
      each_choice(first, [&](uint32_t choice, uint32_t token) { seat(choice, token, first); });
      __syncthreads();
      each_expert([&](uint32_t expert) {
        QR_UNROLL
        for (uint32_t& word : shared_.masks[expert]) {
          shared_.counts[expert] += __popc(word);
          word = 0;
        }
      });
    }
    __syncthreads();
    send_counts();
  }

 private:
  template <class Body>
  QR_DEVICE void each_expert(Body body) const {
    QR_NO_UNROLL
    for (uint32_t expert = threadIdx.x; expert < shape_.experts(); expert += kThreads) body(expert);
  }

  // After a barrier.
  template <class Body>
  QR_DEVICE void each_choice(uint32_t first_token, Body body) const {
    const uint32_t end = min(first_token + kRoundTokens, args_.call.tokens) * shape_.top_k;
    __syncthreads();
    QR_NO_UNROLL
    for (uint32_t choice = first_token * shape_.top_k + threadIdx.x; choice < end;
         choice += kThreads)
      body(choice, choice / shape_.top_k);
  }

  QR_DEVICE bool is_expert(int64_t id) const {
    return static_cast<uint64_t>(id) < shape_.experts();
  }

  QR_DEVICE void mark(uint32_t choice, uint32_t token, uint32_t first_token) const {
    const int64_t id = expert_id(args_.call, choice);
    if (is_expert(id)) {
      atomicOr(&shared_.masks[id][(token - first_token) / 32], 1U << token % 32);
    } else if (id != -1) {
      report(args_.group, Status::kInvalidArgument, 1U << args_.rank, [&](Failure& record) {
        record.subject = Subject::kExpertId;
        record.ours[0] = token;
        record.ours[1] = id;
        record.ours[2] = shape_.experts();
      });
    }
  }

  QR_DEVICE void seat(uint32_t choice, uint32_t token, uint32_t first_token) const {
    const int64_t id = expert_id(args_.call, choice);
    Seat seat;
    if (is_expert(id)) {
      uint32_t position = shared_.counts[id];
      QR_UNROLL
      for (uint32_t word = 0; word < kMaskWords; ++word) {
        const uint32_t own_word = (token - first_token) / 32;
        const uint32_t earlier = word < own_word    ? ~0U
                                 : word == own_word ? (1U << token % 32) - 1
                                                    : 0;
        position += __popc(shared_.masks[id][word] & earlier);
      }
      uint32_t first_choice = 0;
      QR_UNROLL_BY(8)
      for (uint32_t k = shape_.top_k; k-- != 0;) {
        if (expert_id(args_.call, token * shape_.top_k + k) == id) first_choice = k;
      }
      seat = Seat::of(id, first_choice, position);
    }
    QR_NO_UNROLL
    for (uint32_t rank = 0; rank < shape_.world; ++rank)
      Inbox(args_, rank, exchange_).put_seat(args_.rank * shape_.choices() + choice, seat.bits);
  }

  QR_DEVICE void send_counts() const {
    const uint32_t experts = shape_.local_experts;
    QR_NO_UNROLL
    for (uint32_t rank = threadIdx.x / kTeamThreads; rank < shape_.world;
         rank += kThreads / kTeamThreads) {
      const Inbox inbox(args_, rank, exchange_);
      QR_NO_UNROLL
      for (uint32_t expert = thread_of_team(); expert < experts; expert += kTeamThreads)
        inbox.put_count(args_.rank * experts + expert, shared_.counts[rank * experts + expert]);
    }
  }

  const ExpertArgs& args_;
  const ExpertShape& shape_;
  Shared& shared_;
  const uint64_t exchange_;
};

}  // namespace qr::gpu
