// The CPU's vector loops. Each picks the best instruction set at run time. Pointers need no
// alignment, and `out` may equal a source.
#pragma once

#include <cstddef>
#include <span>

#include "kernels/codec/numbers.h"
#include "proto/base/limits.h"
#include "proto/wire/types.h"

namespace qr::cpu {

using Sources = std::span<const std::byte* const>;

// For f16, bf16 and f32.
void widen(Dtype dtype, const std::byte* in, std::span<float> out);
void narrow(Dtype dtype, std::span<const float> in, std::byte* out);

// kStreamed uses non-temporal stores, for outputs too large for the cache. They avoid reading each
// line before it is written.
enum class Writes : uint8_t { kCached, kStreamed };

inline Writes writes_for(uint64_t output_bytes) {
  return output_bytes >= 4 * kMiB ? Writes::kStreamed : Writes::kCached;
}

// kTaken prefetches source lines for ownership, for when this core will be the next to write them.
enum class Reads : uint8_t { kShared, kTaken };

void copy(std::byte* to, const std::byte* from, size_t size_bytes, Writes writes = Writes::kCached,
          Reads reads = Reads::kShared);

struct Targets {
  std::span<std::byte* const> outputs;
  Writes writes;
  std::span<std::byte* const> slots = {};  // staging slots that also get the result, never streamed
};

// Reduces the sources in the order given.
void reduce_exact(Dtype dtype, Rule rule, Sources sources, const Targets& targets, size_t count);

struct LossyFormat {
  Dtype dtype;
  Codec codec;
  // See Task::is_refined().
  bool is_refined = false;
  std::span<const float> scales{};  // one for each column, or none; a block's worth more follow
  size_t first_column = 0;
  std::byte* carry = nullptr;  // of the values that are read: `in`, or a sum's `own`
  bool on_fast_link = false;   // only where the CPU stands in for such GPUs
};

// A "wire" is a buffer of encoded blocks, as they travel through staging.
void encode(const LossyFormat& format, const std::byte* in, std::byte* wire, size_t count);
void decode(const LossyFormat& format, const std::byte* wire, std::byte* out, size_t count);

struct LossySum {
  Rule rule;
  Sources wires;
  const std::byte* own;  // this rank's input, added unquantized; may be null
  std::byte* sum_wire;   // if not null, gets the encoded sum, and `out` gets that decoded again
  std::byte* out;
};

void reduce_lossy(const LossyFormat& format, const LossySum& sum, size_t count);

}  // namespace qr::cpu
