#include "proto/wire/call.h"

#include "proto/base/error.h"
#include "proto/base/limits.h"
#include "proto/wire/names.h"

namespace qr {
namespace {

constexpr int kBufferIdBits = kSignatureWordBits / 2;

// Where a field lies in a signature.
struct Field {
  size_t word;
  int first_bit;
  int bits;

  uint64_t mask() const { return (uint64_t{1} << bits) - 1; }
};

template <class AnyCall, class Visit>
void each_field(AnyCall& call, Visit visit) {
  visit(call.collective, Field{0, 0, 4});
  visit(call.dtype, Field{0, 4, 4});
  visit(call.op, Field{0, 8, 4});
  visit(call.codec, Field{0, 12, 4});
  visit(call.saturate, Field{0, 16, 1});
  visit(call.is_unequal, Field{0, 17, 1});
  visit(call.norm, Field{0, 18, 2});
  visit(call.is_eager, Field{0, 20, 1});
  visit(call.has_feedback, Field{0, 21, 1});
  visit(call.root, Field{0, 24, 8});
  visit(call.combiner, Field{0, 32, 8});
  visit(call.refused, Field{0, 40, 16});
  visit(call.count, Field{1, 0, kSignatureWordBits});
  visit(call.in_buffer, Field{2, 0, kBufferIdBits});
  visit(call.out_buffer, Field{2, kBufferIdBits, kBufferIdBits});
  visit(call.columns, Field{3, 0, 32});
  visit(call.slabs, Field{3, 32, 24});
}

std::string describe_place(BufferId buffer) {
  if (buffer == BufferId::kNone) return "plain memory";
  if (buffer == BufferId::kInputs) return "the registered memory of its input";
  return fmt::format("group buffer {}", static_cast<uint32_t>(buffer));
}

// A phrase for each field, for mismatch messages. The most informative come first.
auto describe_fields(const Call& call) {
  constexpr std::array kNorms{"no norm", "a norm", "a norm with FP8 output", "an unknown norm"};
  return std::array{
      fmt::format("had {} earlier calls refused for bad arguments", call.refused),
      fmt::format("called {}", name(call.collective)),
      fmt::format("had eager {}", call.is_eager ? "on" : "off"),
      // Before the counts, which in an eager call may rightly differ.
      fmt::format("passed root {}", call.root),
      fmt::format("passed {} shares", call.is_unequal ? "unequal" : "equal"),
      fmt::format("passed {} values", call.count),
      fmt::format("passed type {}", name(call.dtype)),
      fmt::format("passed operation {}", name(call.op)),
      fmt::format("used codec {}", name(call.codec)),
      fmt::format("passed {} feedback", call.has_feedback ? "a carry for" : "no"),
      fmt::format("had saturate {}", call.saturate ? "on" : "off"),
      fmt::format("passed combiner {}", call.combiner),
      fmt::format("asked for {}", kNorms[static_cast<size_t>(call.norm)]),
      fmt::format("passed {} columns", call.columns),
      fmt::format("passed split_k {}", call.slabs),
      fmt::format("passed input in {}", describe_place(call.in_buffer)),
      fmt::format("passed output in {}", describe_place(call.out_buffer)),
  };
}

bool is_float_sum(const Call& call) { return call.dtype <= Dtype::kF32 && call.op <= Op::kAvg; }

Error needs_float_sum(const Call& call, std::string_view what, std::string_view advice = "") {
  return error(Status::kInvalidArgument,
               "{} serves sum and avg of f16, bf16 and f32, not {} of {}{}", what, name(call.op),
               name(call.dtype), advice);
}

Error is_not_for(const Call& call, std::string_view what) {
  return error(Status::kInvalidArgument, "{} does not take {}", name(call.collective), what);
}

Result<> validate_fused_steps(const Call& call) {
  const bool has_norm = call.norm != NormOutput::kNone;
  if (call.slabs != 0 && !reduces(call.collective)) return is_not_for(call, "split_k");
  if (call.slabs != 0 && !is_float_sum(call)) return needs_float_sum(call, "split_k");
  if (has_norm && call.collective != Collective::kAllReduce) return is_not_for(call, "a norm");
  if (has_norm && !is_float_sum(call)) return needs_float_sum(call, "a norm");
  if (call.columns == 0) {
    if (!has_norm) return Ok{};
    return error(Status::kInvalidArgument, "a norm needs `columns`, the length of its rows");
  }
  if (!has_norm && scatters(call.collective) == gathers(call.collective)) {
    return is_not_for(
        call, call.collective == Collective::kAllReduce ? "columns without a norm" : "columns");
  }
  if (call.count % call.columns == 0) return Ok{};
  return error(Status::kInvalidArgument,
               "a count of {} is not a whole number of rows of {} columns", call.count,
               call.columns);
}

}  // namespace

bool Call::in_group_buffers() const {
  if (in_buffer == BufferId::kNone || out_buffer == BufferId::kNone) return false;
  if (columns != 0 || slabs != 0 || has_feedback) return false;
  // If a sharded call uses one buffer for both, a rank's output could overwrite input that its
  // peers have yet to read.
  return !is_sharded(collective) || in_buffer != out_buffer;
}

Call Call::piece_of(uint64_t piece_count) const {
  Call plain = *this;
  plain.count = piece_count;
  plain.is_unequal = false;
  plain.norm = NormOutput::kNone;
  plain.columns = plain.slabs = 0;
  if (!in_group_buffers()) plain.in_buffer = plain.out_buffer = BufferId::kNone;
  return plain;
}

Signature sign(const Call& call) {
  Signature signature{};
  each_field(call, [&](auto value, Field field) {
    signature[field.word] |= (static_cast<uint64_t>(value) & field.mask()) << field.first_bit;
  });
  return signature;
}

Call read_signature(const Signature& signature) {
  Call call;
  each_field(call, [&]<class T>(T& value, Field field) {
    value = static_cast<T>(signature[field.word] >> field.first_bit & field.mask());
  });
  return call;
}

uint64_t eager_digest(const Signature& signature) {
  const auto what = static_cast<Collective>(signature[0] & 0xf);
  const uint64_t count = signature[1];
  return mix(mix(0, signature[0]), reduces(what) && count > kShortReduceCount ? count : 0);
}

bool can_be_lossy(const Call& call) {
  return is_float_sum(call) &&
         (reduces(call.collective) || call.collective == Collective::kAllGather);
}

Result<> validate(const Call& call, uint32_t world) {
  if (!is_exchanged(call.collective) || !is_valid(call.dtype) || !is_valid(call.op) ||
      !is_valid(call.codec) || call.codec == Codec::kAuto || call.root >= world) {
    return error(Status::kInvalidArgument, "unknown collective, type, operation, codec or root");
  }
  if (call.count > kMaxMessageBytes / size_of(call.dtype)) {
    return error(Status::kInvalidArgument, "a count of {} {} values does not fit in memory",
                 call.count, name(call.dtype));
  }
  if (is_lossy(call.codec) && !can_be_lossy(call)) {
    if (call.collective == Collective::kAllGather)
      return is_not_for(call, fmt::format("a lossy codec for {}", name(call.dtype)));
    if (!reduces(call.collective)) return is_not_for(call, "a lossy codec");
    return needs_float_sum(call, fmt::format("codec {}", name(call.codec)),
                           "; use the exact codec");
  }
  if (call.has_feedback) {
    if (!reduces(call.collective) || has_root(call.collective)) return is_not_for(call, "feedback");
    if (!is_float_sum(call)) return needs_float_sum(call, "feedback");
  }
  return validate_fused_steps(call);
}

std::string describe(const Call& call) {
  std::string text = name(call.collective);
  if (call.collective >= Collective::kBarrier && !is_gather_or_scatter(call.collective))
    return text;
  text +=
      fmt::format(" of {} {}", call.is_unequal ? "unequal shares of" : std::to_string(call.count),
                  name(call.dtype));
  if (call.combiner != 0) {
    text += fmt::format(", combiner {}", call.combiner);
  } else if (reduces(call.collective)) {
    text += fmt::format(", {}", name(call.op));
  }
  if (has_root(call.collective) || is_gather_or_scatter(call.collective))
    text += fmt::format(", root {}", call.root);
  if (call.is_eager) text += ", eager";
  if (is_lossy(call.codec)) text += fmt::format(", {}", name(call.codec));
  if (call.has_feedback) text += ", with feedback";
  if (call.slabs != 0) text += fmt::format(", {} slabs", call.slabs);
  if (call.norm != NormOutput::kNone) text += ", with a norm";
  return text;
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
  if (call.is_unequal)
    return fmt::format("ranks {} and {} passed different shares", rank, other_rank);
  return fmt::format(
      "ranks {} and {} made the same call but routed it differently; give them the same release",
      rank, other_rank);
}

}  // namespace qr
