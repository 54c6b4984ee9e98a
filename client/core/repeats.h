// Remembers short CPU calls. Checking and resolving one costs more than its exchange, and programs
// make the same few again and again.
#pragma once

#include <array>
#include <cstddef>
#include <cstring>

#include "client/core/argument_checks.h"

namespace qr::client {

class Repeats {
 public:
  struct Known {
    qr_call request;
    qr_combiner given_combiner;
    Combiner combiner;
    Signature signature;
    ShortCall call;
    uint64_t out_bytes;
  };

  // Null unless the request differs from a remembered one only by addresses, which are valid.
  const Known* find(const qr_call& request) const {
    const Known& known = known_[index_of(request)];
    const auto same = [&](size_t first, size_t end) {
      return std::memcmp(reinterpret_cast<const char*>(&request) + first,
                         reinterpret_cast<const char*>(&known.request) + first, end - first) == 0;
    };
    if (known.request.struct_size == 0 ||
        !same(offsetof(qr_call, collective), offsetof(qr_call, in)) ||
        !same(offsetof(qr_call, count), sizeof request)) {
      return nullptr;
    }
    if (request.combiner != nullptr && !is_same(*request.combiner, known.given_combiner))
      return nullptr;
    const Region in{"", static_cast<const std::byte*>(request.in), known.call.in_bytes};
    const Region out{"", static_cast<const std::byte*>(request.out), known.out_bytes};
    const bool suits = in.size_bytes == 0 || (in.data != nullptr && out.data != nullptr &&
                                              (in.data == out.data || !overlap(in, out)));
    return suits ? &known : nullptr;
  }

  // The call has passed every check, and none of its memory is a group buffer.
  void remember(const qr_call& request, const ResolvedCall& resolved, int rank, uint32_t world);
  void forget() { known_ = {}; }

 private:
  static constexpr int kIndexBits = 5;

  static size_t index_of(const qr_call& request) {
    const auto bits = [](int32_t value) { return uint64_t{static_cast<uint8_t>(value)}; };
    const uint64_t kind =
        bits(request.collective) << 16 | bits(request.dtype) << 8 | bits(request.op);
    return mix(kind << 32, request.count) >> (64 - kIndexBits);
  }
  static bool is_same(const qr_combiner& a, const qr_combiner& b) {
    return a.struct_size == b.struct_size && a.item_bytes == b.item_bytes && a.id == b.id &&
           a.combine == b.combine && a.context == b.context;
  }

  std::array<Known, 1 << kIndexBits> known_{};
};

}  // namespace qr::client
