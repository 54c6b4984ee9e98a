#include "proto/call.h"

#include "proto/error.h"
#include "proto/limits.h"
#include "proto/names.h"

namespace qr {
namespace {

constexpr int kBufferIdBits = kSignatureWordBits / 2;
constexpr uint64_t kBufferIdMask = (uint64_t{1} << kBufferIdBits) - 1;

template <class T>
uint64_t at_bit(T field, int bit) {
  return static_cast<uint64_t>(field) << bit;
}

template <class T>
T byte_at_bit(uint64_t word, int bit) {
  return static_cast<T>(word >> bit & 0xff);
}

std::string describe_place(BufferId buffer) {
  if (buffer == BufferId::kNone) return "plain memory";
  return fmt::format("group buffer {}", static_cast<uint32_t>(buffer));
}

// A phrase for each field, the most telling first.
auto describe_fields(const Call& call) {
  return std::array{
      fmt::format("had {} earlier calls refused for bad arguments", call.refused),
      fmt::format("called {}", name(call.collective)),
      fmt::format("passed {} values", call.count),
      fmt::format("passed type {}", name(call.dtype)),
      fmt::format("passed operation {}", name(call.op)),
      fmt::format("used codec {}", name(call.codec)),
      fmt::format("had saturate {}", call.saturate ? "on" : "off"),
      fmt::format("passed input in {}", describe_place(call.in_buffer)),
      fmt::format("passed output in {}", describe_place(call.out_buffer)),
  };
}

}  // namespace

Signature sign(const Call& call) {
  return {
      at_bit(call.collective, 0) | at_bit(call.dtype, 8) | at_bit(call.op, 16) |
          at_bit(call.codec, 24) | at_bit(call.saturate, 32) | at_bit(call.refused, 40),
      call.count,
      (at_bit(call.in_buffer, 0) & kBufferIdMask) | (at_bit(call.out_buffer, 0) & kBufferIdMask)
                                                        << kBufferIdBits,
  };
}

Call read_signature(const Signature& signature) {
  const auto [kind, count, buffers] = signature;
  return {
      .collective = byte_at_bit<Collective>(kind, 0),
      .dtype = byte_at_bit<Dtype>(kind, 8),
      .op = byte_at_bit<Op>(kind, 16),
      .codec = byte_at_bit<Codec>(kind, 24),
      .saturate = byte_at_bit<bool>(kind, 32),
      .refused = static_cast<uint16_t>(kind >> 40),
      .count = count,
      .in_buffer = static_cast<BufferId>(buffers & kBufferIdMask),
      .out_buffer = static_cast<BufferId>(buffers >> kBufferIdBits & kBufferIdMask),
  };
}

Result<> validate(const Call& call) {
  if (!is_valid(call.collective) || !is_valid(call.dtype) || !is_valid(call.op) ||
      !is_valid(call.codec) || call.codec == Codec::kAuto) {
    return error(Status::kInvalidArgument, "unknown collective, type, operation or codec");
  }
  if (call.count > kMaxMessageBytes / size_of(call.dtype)) {
    return error(Status::kInvalidArgument, "a count of {} {} values does not fit in memory",
                 call.count, name(call.dtype));
  }
  if (!is_lossy(call.codec)) return Ok{};
  if (call.dtype > Dtype::kF32 || call.op > Op::kAvg) {
    return error(Status::kInvalidArgument,
                 "codec {} serves sum and avg of f16, bf16 and f32, not {} of {}; use the exact "
                 "codec",
                 name(call.codec), name(call.op), name(call.dtype));
  }
  return Ok{};
}

std::string describe_difference(int rank, const Call& call, int other_rank, const Call& other) {
  if (other_rank < rank) return describe_difference(other_rank, other, rank, call);
  const auto ours = describe_fields(call);
  const auto theirs = describe_fields(other);
  for (size_t i = 0; i < ours.size(); ++i) {
    if (ours[i] != theirs[i]) {
      return fmt::format("rank {} {}, rank {} {}", rank, ours[i], other_rank, theirs[i]);
    }
  }
  return fmt::format("ranks {} and {} made different calls", rank, other_rank);
}

}  // namespace qr
