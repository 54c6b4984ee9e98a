// The table of codecs. Names, the kernel table and the adapters' lists all come from it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace qr {

// The values equal those of qr_codec.
enum class Codec : uint8_t { kAuto, kExact, kQ8, kQ6, kQ4, kQ3, kFp8, kFp6, kCount };

struct CodecRow {
  Codec codec;
  const char* name;
  uint32_t bits;  // per encoded value; 0 if the codec is not lossy
};

// One row for each value, in order.
inline constexpr std::array<CodecRow, static_cast<size_t>(Codec::kCount)> kCodecs{{
    {Codec::kAuto, "auto", 0},
    {Codec::kExact, "exact", 0},
    {Codec::kQ8, "q8", 8},
    {Codec::kQ6, "q6", 6},
    {Codec::kQ4, "q4", 4},
    {Codec::kQ3, "q3", 3},
    {Codec::kFp8, "fp8", 8},
    {Codec::kFp6, "fp6", 6},
}};

template <class Predicate>
constexpr bool every_codec(Predicate holds) {
  for (size_t value = 0; value < kCodecs.size(); ++value) {
    if (!holds(static_cast<Codec>(value))) return false;
  }
  return true;
}

constexpr const CodecRow& row_of(Codec codec) { return kCodecs[static_cast<size_t>(codec)]; }
static_assert(every_codec([](Codec codec) { return row_of(codec).codec == codec; }),
              "kCodecs lacks a row for a codec, or has it out of order");

constexpr bool is_lossy(Codec codec) { return codec > Codec::kExact; }
constexpr uint32_t bits_of(Codec codec) { return row_of(codec).bits; }

// The wire size of 16 values of a lossy codec. The scales add half a bit per value.
constexpr uint32_t bytes_of_16_values(Codec codec) { return 2 * bits_of(codec) + 1; }

}  // namespace qr
