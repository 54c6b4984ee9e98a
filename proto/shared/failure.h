// A group's failure, as it lies in the group page, and in words.
#pragma once

#include <string_view>

#include "proto/base/result.h"
#include "proto/wire/call.h"

namespace qr {

// What the reporter was doing, which says what Failure::ours and Failure::theirs hold.
enum class Subject : uint8_t {
  kCall,      // signatures
  kMessage,   // a Header each
  kExperts,   // the first words of each ExpertHandshake
  kExpertId,  // ours: the token, the id, and the number of experts
  kCapacity,  // ours: the expert, its rows, and the capacity
  kRoute,     // ours: the combine's tokens
};

// Why a group failed. Its writer fills it in once, then sets its abort flag.
struct Failure {
  Status status;
  Subject subject;
  uint8_t reserved[2];
  int32_t reporter;  // the rank that noticed, or -1 for the daemon
  RankSet culprits;  // the ranks that died, were late or made a different call
  uint64_t call;     // counted from 1; 0 if the failure belongs to no call
  Signature ours;    // kMismatch: the reporter's call
  Signature theirs;  // kMismatch: the culprit's call
  char text[424];    // the message, if the fields above cannot express the cause
};
static_assert(sizeof(Failure) == 512);

Failure make_failure(Status status, RankSet culprits, std::string_view text = {});
Failure make_failure(Status status, RankSet culprits, Subject subject, const Signature& ours = {},
                     const Signature& theirs = {});
Failure make_mismatch(uint64_t call, int rank, const Signature& ours, int other_rank,
                      const Signature& theirs);
Error to_error(const Failure& failure);

}  // namespace qr
