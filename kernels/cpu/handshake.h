// Opens every CPU call that is not eager. Each rank posts one message to all, with a digest of its
// call and perhaps data. No result is stored until all digests match.
#pragma once

#include "kernels/cpu/fifos.h"

namespace qr::cpu {

// Stands in for the digest of a rank that declines: see qr_decline().
inline constexpr uint64_t kDeclines = 0;

// With more ranks than this, short all-reduces and barriers go through leaders. Every kTeamRanks-th
// rank is one: it reads all handshakes, and the ranks of its team read only its answer.
inline constexpr int kTeamRanks = 8;

// The state that a rank's handshakes share.
struct Meeting {
  ControlBlock& control;
  Fifos& fifos;
  uint64_t handshakes = 0;
};

class Handshake {
 public:
  Handshake(Meeting& meeting, uint64_t digest)
      : control_(meeting.control),
        fifos_(meeting.fifos),
        own_(fifos_.to[control_.rank()]),
        peers_(all_ranks(control_.world()) ^ only(control_.rank())),
        number_(++meeting.handshakes),
        digest_(digest),
        wait_{control_.own().calls} {}
  Handshake(const Handshake&) = delete;
  Handshake& operator=(const Handshake&) = delete;
  ~Handshake() {
    each_rank(peers_, [&](int peer) { fifos_.broadcasts[peer].pass(); });
  }

  // `data` may be null, if peers will not read this rank's.
  Result<> post(const std::byte* data, size_t size_bytes);
  // Waits for every peer's handshake and compares them. Once that has succeeded, it costs nothing.
  Result<> complete() { return is_complete_ ? Ok{} : await_all(); }
  // Only after complete(). All ranks post the same size. For this rank it is what was passed to
  // post(), since a peer's read may have taken the message's line out of this core's cache.
  const std::byte* data_of(int rank) const {
    return rank == control_.rank() ? own_data_ : fifos_.broadcasts[rank].data(size_bytes_);
  }

  // In place of complete(): a leader calls `answer(to)` to write as many bytes as it posted, and
  // its team gets them.
  template <class Answer>
  Result<const std::byte*> through_leader(Answer answer) {
    const int leader = control_.rank() / kTeamRanks * kTeamRanks;
    CpuFlags& flags = *fifos_.flags[leader];
    std::byte* const data =
        size_bytes_ <= sizeof FifoEntry::data ? flags.verdict.data : flags.verdict_data;
    if (leader != control_.rank()) {
      QR_TRY(follow(leader, flags.verdict));
      return data;
    }
    const Result<> outcome = complete();
    if (outcome) answer(data);
    // Not after a failure, since a slow member may then still be reading the last answer.
    if (outcome || outcome.error().status == Status::kDeclined)
      announce(flags.verdict, outcome.has_value());
    QR_TRY(outcome);
    return data;
  }

 private:
  // The call's number, since a rank that has made one more eager call must not meet the others.
  uint32_t tag() const { return static_cast<uint32_t>(wait_.call << 2); }
  bool agrees(int peer) const;
  Result<> await_all();
  Error explain_difference() const;
  Result<> follow(int leader, FifoEntry& verdict);
  void announce(FifoEntry& verdict, bool all_agree) const;

  ControlBlock& control_;
  Fifos& fifos_;
  FifoWriter& own_;
  const RankSet peers_;
  const uint64_t number_;
  const uint64_t digest_;
  const Wait wait_;
  const std::byte* own_data_ = nullptr;
  size_t size_bytes_ = 0;
  bool is_complete_ = false;
};

}  // namespace qr::cpu
