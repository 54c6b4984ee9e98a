// One collective call, and the signature by which ranks find out that they disagree on it.
#pragma once

#include <array>
#include <cstdint>

#include "proto/result.h"
#include "proto/types.h"

namespace qr {

struct Call {
  Collective collective = Collective::kAllReduce;
  Dtype dtype = Dtype::kF16;
  Op op = Op::kSum;
  Codec codec = Codec::kExact;  // never kAuto
  bool saturate = false;
  // Calls that this rank has refused. It tells a rank that skipped a call from those that made it.
  uint16_t refused = 0;
  uint64_t count = 0;
  BufferId in_buffer = BufferId::kNone;
  BufferId out_buffer = BufferId::kNone;

  uint64_t size_bytes() const { return count * size_of(dtype); }
  bool in_group_buffers() const {
    return in_buffer != BufferId::kNone && out_buffer != BufferId::kNone;
  }
};

// All that ranks must agree on. Each word leaves its top byte free for a kernel's tag.
inline constexpr int kSignatureWords = 3;
inline constexpr int kSignatureWordBits = 56;
using Signature = std::array<uint64_t, kSignatureWords>;

Signature sign(const Call& call);
Call read_signature(const Signature& signature);

// Whether the back ends can run this call. Library and daemon both ask.
Result<> validate(const Call& call);

// "rank 0 passed 8 values, rank 1 passed 9 values", for the first field that differs.
std::string describe_difference(int rank, const Call& call, int other_rank, const Call& other);

}  // namespace qr
