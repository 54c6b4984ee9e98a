// The group page: host memory that the daemon, every rank and every rank's GPU map.
//
// It starts as zeros. GPUs only load and store here; doorbells and `done` are changed by CPUs
// alone.
#pragma once

#include <cstddef>
#include <cstdint>

#include "proto/base/doorbell.h"
#include "proto/base/limits.h"
#include "proto/wire/call.h"
#include "proto/wire/types.h"

namespace qr {

inline constexpr size_t kCacheLineBytes = 64;

// Why a group failed. Its writer fills it in once, then raises its abort flag.
struct Failure {
  Status status;
  uint8_t reserved[3];
  int32_t reporter;  // the rank that noticed, or -1 for the daemon
  RankSet culprits;  // who is lost, late or different
  uint64_t call;     // counted from 1; 0 if the failure belongs to no call
  Signature ours;    // kMismatch: the reporter's call
  Signature theirs;  // kMismatch: the culprit's call
  char text[424];    // where the fields above cannot tell the cause
};
static_assert(sizeof(Failure) == 512);

// One byte for each writer, packed so that a stalled kernel reads them all in a few loads.
struct AbortFlags {
  uint8_t library[kMaxRanks];       // RankPage::library_failure is filled in
  uint8_t kernel[kMaxRanks];        // RankPage::kernel_failure is filled in
  uint8_t left[kMaxRanks];          // the rank has finished its last call and left
  uint8_t daemon[kCacheLineBytes];  // byte 0: GroupPage::daemon_failure is filled in
};
static_assert(sizeof(AbortFlags) == 256);

// Writer: the rank. The daemon executor runs these; CPU ranks compare each other's.
struct alignas(kCacheLineBytes) WorkRequest {
  Signature signature;
  uint64_t call;
  uint64_t in_offset;  // within the group buffer or the bounce buffer
  uint64_t out_offset;
  union {
    uint64_t count;  // to the daemon: of this piece, since a large call takes several requests
    uint64_t route;  // between CPU ranks: the route's signature
  };
};
static_assert(sizeof(WorkRequest) == 64);

inline constexpr uint64_t kRequestSlots = 1024;

// Writer: the rank. What it means to send and receive in an unequal all-to-all.
struct AllToAllCounts {
  uint64_t call;
  Signature signature;  // with a count of 0
  uint64_t sends[kMaxRanks];
  uint64_t receives[kMaxRanks];
};

// Set in RankPage::done after a failure. It ends every present and future wait for that word.
inline constexpr uint64_t kReleased = uint64_t{1} << 62;

inline constexpr uint64_t kRecentCalls = 16;

struct RankPage {
  // Writer: the rank's library. Each word that others poll has a line to itself.
  alignas(kCacheLineBytes) uint64_t posted;    // requests written
  alignas(kCacheLineBytes) uint64_t steps;     // CPU, inline: pipeline steps finished
  alignas(kCacheLineBytes) Doorbell doorbell;  // rung when `steps` or `done` rises, and for counts
  uint32_t core;                               // one more than that on which it last waited
  alignas(kCacheLineBytes) uint64_t calls;
  uint64_t bytes;
  uint64_t saved_bytes;  // by which codecs have shortened those
  uint64_t waited_us;    // on the host, for peers or the daemon
  // For how long the process has run since the join, without suspensions, as of at most an
  // awake_period() ago. A kernel's deadline passes only if this rises too.
  uint64_t awake_ms;
  uint64_t is_loading;  // its kernels, which takes a minute if the driver must compile them
  uint64_t yielded_at;  // when a wait last offered its core to others, in ticks of the steady clock
  alignas(kCacheLineBytes) Signature recent[kRecentCalls];  // call n is at n % kRecentCalls
  // Writer: the rank's kernels. Whole milliseconds for which they have waited for peers.
  alignas(kCacheLineBytes) uint64_t stalled_ms;
  uint64_t has_failed_call;  // the library, too, may set it
  // Writer: the rank's stream. Requests whose input is in place.
  alignas(kCacheLineBytes) uint64_t ready;
  // The daemon adds one for each finished request; whoever fails the group sets kReleased.
  alignas(kCacheLineBytes) uint64_t done;
  alignas(kCacheLineBytes) Failure library_failure;
  Failure kernel_failure;
  WorkRequest requests[kRequestSlots];
  AllToAllCounts counts[2];  // used in turn: a peer may be one such call ahead, never two
};
static_assert(sizeof(RankPage) == 448 + 512 + 1024 + 65536 + 2176);

// One RankPage for each rank follows it.
struct GroupPage {
  alignas(kCacheLineBytes) AbortFlags abort_flags;
  Failure daemon_failure;
  alignas(kCacheLineBytes) Doorbell daemon_doorbell;  // rung when a request is posted
  uint64_t daemon_is_loading;                         // as RankPage::is_loading

  RankPage& rank(int rank) { return reinterpret_cast<RankPage*>(this + 1)[rank]; }
};
static_assert(sizeof(GroupPage) == 832);

constexpr size_t group_page_bytes(int world) {
  return sizeof(GroupPage) + static_cast<size_t>(world) * sizeof(RankPage);
}

}  // namespace qr
