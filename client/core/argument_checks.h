// The checks that every qr_call gets, eager or not. Those that a short call passes are inline.
#pragma once

#include "client/core/settings.h"
#include "kernels/api/rank.h"
#include "qreduce.h"

namespace qr::client {

template <class... Values>
[[gnu::cold, gnu::noinline]] Error bad(fmt::format_string<Values...> words, Values&&... values) {
  return error(Status::kInvalidArgument, words, std::forward<Values>(values)...);
}

// a * b, saturating at kMaxMessageBytes + 1 instead of wrapping.
inline uint64_t bounded_product(uint64_t a, uint64_t b) {
  uint64_t product = 0;
  const bool wraps = __builtin_mul_overflow(a, b, &product);
  return wraps || product > kMaxMessageBytes ? kMaxMessageBytes + 1 : product;
}

inline bool overlap(uint64_t first, uint64_t first_bytes, uint64_t second, uint64_t second_bytes) {
  return first_bytes != 0 && second_bytes != 0 &&
         (first < second ? second - first < first_bytes : first - second < second_bytes);
}

inline bool overlap(const Region& a, const Region& b) {
  return overlap(reinterpret_cast<uintptr_t>(a.data), a.size_bytes,
                 reinterpret_cast<uintptr_t>(b.data), b.size_bytes);
}

inline Result<> check_apart(const Region& a, const Region& b, bool may_be_equal) {
  if ((may_be_equal && a.data == b.data) || !overlap(a, b)) return Ok{};
  return bad("the {} and the {} overlap; {}", a.role, b.role,
             may_be_equal ? "they must be the same or apart" : "in this call they must be apart");
}

// An empty region has no address.
inline Result<Region> read_region(const char* role, const void* data, uint64_t size_bytes) {
  if (size_bytes > kMaxMessageBytes) return bad("the {} does not fit in memory", role);
  if (size_bytes != 0 && data == nullptr) return bad("the {} is NULL", role);
  return Region{role, size_bytes != 0 ? static_cast<const std::byte*>(data) : nullptr, size_bytes};
}

// The collective, the type and the operation.
inline Result<> read_kind(const qr_call& request, Call& call) {
  call.collective = QR_TRY(from_c<Collective>(request.collective, "the collective"));
  call.dtype = QR_TRY(from_c<Dtype>(request.dtype, "the dtype"));
  call.op = QR_TRY(from_c<Op>(request.op, "the op"));
  if (!reduces(call.collective)) call.op = Op::kSum;
  if (request.saturate > 1) return bad("saturate is {}; it must be 0 or 1", request.saturate);
  return Ok{};
}

inline Result<> read_root(const qr_call& request, uint32_t world, Call& call) {
  if (request.root < 0 || static_cast<uint32_t>(request.root) >= world) {
    return bad("the root is {}; it must be a rank from 0 to {}", request.root, world - 1);
  }
  call.root = static_cast<uint8_t>(request.root);
  return Ok{};
}

// The request has one, and the rest of `call` has been read.
Result<Combiner> read_combiner(const qr_call& request, uint32_t world, Call& call);

}  // namespace qr::client
