// One collective call, and the signature by which ranks find out that they disagree on it.
#pragma once

#include <array>
#include <cstdint>

#include "proto/base/result.h"
#include "proto/wire/types.h"

namespace qr {

enum class NormOutput : uint8_t { kNone, kSameType, kFp8 };

struct Call {
  Collective collective = Collective::kAllReduce;
  Dtype dtype = Dtype::kF16;
  Op op = Op::kSum;
  Codec codec = Codec::kExact;  // never kAuto
  bool saturate = false;
  bool is_unequal = false;  // the shares differ, and `count` is the largest
  NormOutput norm = NormOutput::kNone;
  uint8_t root = 0;
  // How many calls this rank has rejected for bad arguments. A rank that skipped a call this way
  // then mismatches the peers that made it.
  uint16_t refused = 0;
  uint64_t count = 0;    // values; per share, if input or output has one share for each rank
  uint32_t columns = 0;  // values in a row; 0 if the call has no rows
  uint32_t slabs = 0;    // partial results in a split-K input; 0 without split-K
  BufferId in_buffer = BufferId::kNone;
  BufferId out_buffer = BufferId::kNone;
  bool is_eager = false;      // it has no handshake, and `count` may differ between ranks
  uint8_t combiner = 0;       // the id of the caller's own operation, which replaces `op`
  bool has_feedback = false;  // never in an exact call

  uint64_t size_bytes() const { return count * size_of(dtype); }
  uint32_t in_shares(uint32_t world) const { return scatters(collective) ? world : 1; }
  uint32_t out_shares(uint32_t world) const { return gathers(collective) ? world : 1; }
  // The size of the input or of the output, whichever is larger.
  uint64_t message_bytes(uint32_t world) const {
    return size_bytes() * (is_sharded(collective) ? world : 1);
  }

  // Whether the call can work directly on the ranks' group buffers, with no staging copy.
  bool in_group_buffers() const;
  // The call that the daemon executor runs for a piece of `piece_count` values. It has no prologue
  // or epilogue, since the rank runs those itself.
  Call piece_of(uint64_t piece_count) const;
};

// A signature packs all that ranks must agree on. Each word's top byte is free for a kernel's tag.
inline constexpr int kSignatureWords = 4;
inline constexpr int kSignatureWordBits = 56;
using Signature = std::array<uint64_t, kSignatureWords>;

Signature sign(const Call& call);
Call read_signature(const Signature& signature);

// Folds a word into a digest. Lists that differ in one word always get different digests.
constexpr uint64_t mix(uint64_t digest, uint64_t word) {
  digest = (digest ^ word) * 0x9e37'79b9'7f4a'7c15;
  return digest ^ digest >> 32;
}

// Up to this count, an eager reduce is one message from each rank, which the root can drop.
inline constexpr uint64_t kShortReduceCount = 256;

// A digest of what the ranks of an eager call have in common.
uint64_t eager_digest(const Signature& signature);

// Whether the back ends can run this call. Both the library and the daemon check it.
Result<> validate(const Call& call, uint32_t world = 1);

bool can_be_lossy(const Call& call);

// A partial sum travels in the call's type, and in f16 or bf16 that would round it twice.
inline bool has_exact_partial_sums(const Call& call) { return size_of(call.dtype) != 2; }

// "all-reduce of 8 f32, sum, q8".
std::string describe(const Call& call);

// "rank 0 passed 8 values, rank 1 passed 9 values", for the first field that differs. If none
// does, the difference was in the routes.
std::string describe_difference(int rank, const Call& call, int other_rank, const Call& other);

}  // namespace qr
