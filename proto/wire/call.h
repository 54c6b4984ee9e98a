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
  bool is_unequal = false;  // an all-to-all whose `count` is the largest share of any rank
  NormOutput norm = NormOutput::kNone;
  uint8_t root = 0;
  // Calls that this rank has refused. It tells a rank that skipped a call from those that made it.
  uint16_t refused = 0;
  uint64_t count = 0;    // of one share, where input or output has one for each rank
  uint32_t columns = 0;  // values in a row; 0 if the call has no rows
  uint32_t slabs = 0;    // of a split-K input
  BufferId in_buffer = BufferId::kNone;
  BufferId out_buffer = BufferId::kNone;

  uint64_t size_bytes() const { return count * size_of(dtype); }
  uint32_t in_shares(uint32_t world) const { return scatters(collective) ? world : 1; }
  uint32_t out_shares(uint32_t world) const { return gathers(collective) ? world : 1; }
  // Of the larger side.
  uint64_t message_bytes(uint32_t world) const {
    return size_bytes() * (is_sharded(collective) ? world : 1);
  }

  // Whether the ranks' group buffers can be used with no staging between them.
  bool in_group_buffers() const;
  // The daemon executor's view of `piece_count` values, whose prologue and epilogue the rank runs.
  Call piece_of(uint64_t piece_count) const;
};

// All that ranks must agree on. Each word leaves its top byte free for a kernel's tag.
inline constexpr int kSignatureWords = 4;
inline constexpr int kSignatureWordBits = 56;
using Signature = std::array<uint64_t, kSignatureWords>;

Signature sign(const Call& call);
Call read_signature(const Signature& signature);

// Whether the back ends can run this call. Library and daemon both ask.
Result<> validate(const Call& call, uint32_t world = 1);

bool can_be_lossy(const Call& call);

// "all-reduce of 8 f32, sum, q8".
std::string describe(const Call& call);

// "rank 0 passed 8 values, rank 1 passed 9 values", for the first field that differs. If none
// does, the difference was in the routes.
std::string describe_difference(int rank, const Call& call, int other_rank, const Call& other);

}  // namespace qr
