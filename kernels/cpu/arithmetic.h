// The CPU's vector loops. Each picks the best instruction set at run time. Pointers need no
// alignment, and `out` may equal a source.
#pragma once

#include <cstddef>
#include <span>

#include "kernels/codec/numbers.h"
#include "proto/wire/types.h"

namespace qr::cpu {

using Sources = std::span<const std::byte* const>;

// For f16, bf16 and f32.
void widen(Dtype dtype, const std::byte* in, std::span<float> out);
void narrow(Dtype dtype, std::span<const float> in, std::byte* out);

// An output that no cache could hold is written around the cache, which spares reading it first.
enum class Writes : uint8_t { kCached, kStreamed };

// Lines that this core will be the next to write are taken from the others as they are read.
enum class Reads : uint8_t { kShared, kTaken };

void copy(std::byte* to, const std::byte* from, size_t size_bytes, Writes writes = Writes::kCached,
          Reads reads = Reads::kShared);

struct Targets {
  std::span<std::byte* const> outputs;
  Writes writes;
  std::span<std::byte* const> slots = {};  // they get the result too, always through the cache
};

// Combines the sources in their order.
void reduce_exact(Dtype dtype, Rule rule, Sources sources, const Targets& targets, size_t count);

struct LossyFormat {
  Dtype dtype;
  Codec codec;
};

void encode(LossyFormat format, const std::byte* in, std::byte* wire, size_t count);
void decode(LossyFormat format, const std::byte* wire, std::byte* out, size_t count);

struct LossySum {
  Rule rule;
  Sources wires;
  const std::byte* own;  // added unquantized, if not null
  std::byte* sum_wire;   // if not null, the sum is encoded here and `out` gets its decoding
  std::byte* out;
};

void reduce_lossy(LossyFormat format, const LossySum& sum, size_t count);

}  // namespace qr::cpu
