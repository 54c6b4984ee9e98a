// A group's plan: its executor, link and tuning. The daemon decides it once for all ranks.
#pragma once

#include <cstdint>

#include "proto/base/limits.h"
#include "proto/wire/call.h"
#include "proto/wire/link.h"

namespace qr {

inline constexpr uint64_t kNoLimit = kMaxMessageBytes;

inline constexpr const char* kCodecMinBytesVariable = "QREDUCE_CODEC_MIN_BYTES";

// A lossy share is a whole number of rows of this many values. A row's scales fill a cache line.
inline constexpr uint32_t kCodecRowValues = 2048;

// The part of a plan that depends on the machine's speed. Sizes are of one rank's message. The
// fields are named as the tuning file's keys, where "words", "tiles" and "direct" stand for the LL,
// Simple and zero-copy protocols.
struct Tuning {
  uint64_t one_shot_words_max_bytes;  // one-shot LL up to this size
  uint64_t two_shot_words_max_bytes;  // then two-shot LL
  uint64_t one_shot_tiles_max_bytes;  // then one-shot Simple; beyond it, two-shot Simple
  uint64_t direct_min_bytes;          // calls on group buffers are zero-copy from this size
  uint64_t codec_min_bytes;           // the group's codec applies from this size
  uint32_t blocks;                    // per rank, two to a multiprocessor; on the CPU, threads
  uint32_t share_bytes;               // the most that a block sends one peer in one step
  uint32_t direct_blocks;             // how many of `blocks` a zero-copy call uses
  uint32_t reserved = 0;
};
static_assert(sizeof(Tuning) == 56);

Result<> validate(const Tuning& tuning);

// Why a plan is slower than the one that its ranks would otherwise get.
enum class Fallback : uint8_t {
  kNone,
  kHiddenGpu,        // the daemon cannot see a rank's GPU: inline, on the host link
  kUnorderedWrites,  // a peer's flag could overtake its data: the host link
  kFailedProbe,      // a rank could not map or reach a peer's staging: the host link
  kNoBlocks,         // older libraries' groups hold the GPU: the daemon executor
  kNoPeerAccess,     // the driver says that a GPU cannot reach another: the host link
};

// Writer: the daemon, which sends every rank a copy.
struct Plan {
  uint32_t world;
  uint16_t version;  // wire format version: the newest that the daemon and every rank speak
  BackendKind backend;
  Executor executor;
  Link link;
  Algorithm algorithm;  // kAuto: by size
  Codec codec;          // what Codec::kAuto stands for
  uint8_t lossy_forbidden;
  uint8_t link_is_fixed;  // the link was requested explicitly, so a failed probe is an error
  Fallback fallback;
  // On the CPU: the ranks are this many equal runs, each bound to a socket. 0 if they are not.
  uint8_t sockets;
  uint8_t ranks_take_turns;  // some share a GPU without MPS
  uint8_t reserved[5];
  uint32_t multiprocessors;  // inline executor: how many one rank's kernel may occupy
  uint64_t bounce_bytes;     // daemon executor: plain pointers pass through a buffer of this size
  uint64_t first_counter;    // the initial value of step counters; tests raise it
  uint64_t takeover_max_bytes;  // above this size, NCCL or RCCL is expected to be faster
  Tuning tuning;
};
static_assert(sizeof(Plan) == 112);

// Whether each rank launches GPU kernels that wait for their peers.
constexpr bool launches_inline(const Plan& plan) {
  return plan.executor == Executor::kInline && plan.backend != BackendKind::kCpu;
}

constexpr bool runs_inline_on_cpu(const Plan& plan) {
  return plan.executor == Executor::kInline && plan.backend == BackendKind::kCpu;
}

// Before version 3, kernels could not park their blocks, and LL had twice the slots.
constexpr bool can_park(const Plan& plan) { return plan.version >= 3; }

constexpr bool has_column_scales(const Plan& plan) { return plan.version >= 3; }

// The most thread blocks that a rank launches, as users count them; on the CPU, threads.
constexpr uint32_t launched_blocks(const Plan& plan) {
  return launches_inline(plan) && can_park(plan) ? plan.multiprocessors : plan.tuning.blocks;
}

// Whether Codec::kAuto is lossy at any size.
constexpr bool may_quantize(const Plan& plan) {
  return is_lossy(plan.codec) && plan.tuning.codec_min_bytes < kNoLimit;
}

// For a group whose codec is lossy, but which never uses it.
std::string explain_unused_codec(const Plan& plan);

// The codec that Codec::kAuto stands for in this call.
Codec automatic_codec(const Plan& plan, const Call& call);

Result<> check_policy(const Plan& plan, const Call& call);

}  // namespace qr
