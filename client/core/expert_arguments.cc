#include "client/core/experts.h"
#include "client/core/sized_struct.h"

namespace qr::client {
namespace {

constexpr size_t kFirstOptionsBytes = 32;
constexpr size_t kFirstDispatchBytes = 80;
constexpr size_t kFirstCombineBytes = 56;
static_assert(sizeof(qr_experts_options) == kFirstOptionsBytes &&
              sizeof(qr_dispatch_call) == kFirstDispatchBytes &&
              sizeof(qr_combine_call) == kFirstCombineBytes);

template <class Struct>
Result<Struct> read(const Struct* given, size_t first_bytes, const char* type) {
  if (given == nullptr) return bad("the {} is NULL", type);
  const Struct known = QR_TRY(read_struct(given, first_bytes, type));
  if (known.reserved != 0) return bad("{}.reserved must be zero", type);
  return known;
}

Result<> check_range(const char* name, uint64_t value, uint64_t most) {
  if (value >= 1 && value <= most) return Ok{};
  return bad("{} is {}; it must be 1 to {}", name, value, most);
}

class Reader {
 public:
  explicit Reader(const ExpertShape& shape) : shape_(shape) {}

  template <class Struct>
  Result<> read_common(const Struct& given, ExpertStep step) {
    if (given.half < QR_BOTH_HALVES || given.half > QR_RECEIVE_HALF)
      return bad("the half is {}; the valid values are 0 to 2", static_cast<int>(given.half));
    arguments.halves = static_cast<Halves>(given.half);
    arguments.tokens = given.tokens;
    arguments.call.tokens = std::min<uint64_t>(given.tokens, shape_.max_tokens);
    arguments.call.signature.step = step;
    arguments.call.signature.codec = QR_TRY(from_c<Codec>(given.codec, "the codec"));
    return Ok{};
  }

  // A send half has no outputs.
  Result<std::byte*> add(const char* role, const void* data, uint64_t size_bytes, size_t alignment,
                         bool is_output) {
    if (is_output && arguments.halves == Halves::kSend) size_bytes = 0;
    const Region region = QR_TRY(read_region(role, data, size_bytes));
    if (reinterpret_cast<uintptr_t>(region.data) % alignment != 0)
      return bad("the {} is not aligned to {} bytes", role, alignment);
    for (size_t i = 0; i < arguments.regions.size(); ++i) {
      if (is_output || (outputs_ >> i & 1) != 0)
        QR_TRY(check_apart(arguments.regions[i], region, false));
    }
    outputs_ |= (is_output ? 1U : 0U) << arguments.regions.size();
    arguments.regions.push_back(region);
    return const_cast<std::byte*>(region.data);
  }

  ExpertArguments arguments{};

 private:
  const ExpertShape& shape_;
  uint32_t outputs_ = 0;
};

}  // namespace

Result<ExpertShape> read_shape(const qr_experts_options* given, uint32_t world) {
  const auto options = QR_TRY(read(given, kFirstOptionsBytes, "qr_experts_options"));
  const Dtype dtype = QR_TRY(from_c<Dtype>(options.dtype, "the dtype"));
  if (dtype > Dtype::kF32) return bad("experts take f16, bf16 or f32, and not {}", name(dtype));
  QR_TRY(check_range("num_experts", options.num_experts, kMaxExperts));
  if (options.num_experts % world != 0)
    return bad("{} ranks cannot share {} experts equally", world, options.num_experts);
  QR_TRY(check_range("max_tokens", options.max_tokens, kMaxTokens));
  QR_TRY(check_range("hidden", options.hidden, kMaxHidden));
  QR_TRY(check_range("top_k", options.top_k, kMaxTopK));
  const uint32_t most_rows = world * options.max_tokens;
  const uint32_t capacity = options.capacity != 0 ? options.capacity : most_rows;
  QR_TRY(check_range("capacity", capacity, most_rows));
  return ExpertShape{world,
                     options.num_experts / world,
                     options.max_tokens,
                     options.hidden,
                     options.top_k,
                     capacity,
                     dtype};
}

std::string describe(const ExpertShape& shape) {
  return fmt::format("{} experts of capacity {}, for top-{} of {} tokens of {} {}", shape.experts(),
                     shape.capacity, shape.top_k, shape.max_tokens, shape.hidden,
                     name(shape.dtype));
}

Result<ExpertArguments> read_arguments(const qr_dispatch_call* call, const ExpertShape& shape) {
  const auto given = QR_TRY(read(call, kFirstDispatchBytes, "qr_dispatch_call"));
  Reader reader(shape);
  QR_TRY(reader.read_common(given, ExpertStep::kDispatch));
  ExpertCall& read = reader.arguments.call;
  if (given.ids_dtype != QR_I32 && given.ids_dtype != QR_I64)
    return bad("the ids must be i32 or i64");
  if (given.fp8 > 1) return bad("fp8 is {}; it must be 0 or 1", given.fp8);
  const bool is_fp8 = read.signature.is_fp8 = given.fp8 != 0;
  if (is_fp8 && is_lossy(read.signature.codec)) return bad("FP8 rows take no codec");
  if (is_fp8 && shape.hidden % kFp8GroupValues != 0)
    return bad("FP8 rows need a multiple of {} values, and have {}", kFp8GroupValues, shape.hidden);
  if (!is_fp8 && given.scales != nullptr) return bad("scales need FP8 rows");
  read.has_long_ids = given.ids_dtype == QR_I64;
  const uint64_t id_bytes = read.has_long_ids ? sizeof(int64_t) : sizeof(int32_t);
  const uint64_t tokens = read.tokens;
  const uint64_t values = uint64_t{shape.rows()} * shape.hidden;
  const uint32_t width = size_of(shape.dtype);
  read.values = QR_TRY(reader.add("input", given.in, tokens * shape.row_bytes(), 1, false));
  read.rows = QR_TRY(reader.add("rows", given.rows, values * (is_fp8 ? 1 : width), 1, true));
  read.ids = QR_TRY(reader.add("ids", given.ids, tokens * shape.top_k * id_bytes, id_bytes, false));
  read.route = QR_TRY(reader.add("route", given.route, shape.route_bytes(), 16, true));
  read.counts = reinterpret_cast<uint32_t*>(
      QR_TRY(reader.add("counts", given.counts, uint64_t{4} * shape.local_experts, 4, true)));
  read.scales = reinterpret_cast<float*>(QR_TRY(
      reader.add("scales", given.scales, is_fp8 ? values / kFp8GroupValues * 4 : 0, 4, true)));
  return std::move(reader.arguments);
}

Result<ExpertArguments> read_arguments(const qr_combine_call* call, const ExpertShape& shape) {
  const auto given = QR_TRY(read(call, kFirstCombineBytes, "qr_combine_call"));
  Reader reader(shape);
  QR_TRY(reader.read_common(given, ExpertStep::kCombine));
  ExpertCall& read = reader.arguments.call;
  const uint64_t tokens = read.tokens;
  const uint64_t weights = reader.arguments.halves != Halves::kSend ? tokens * shape.top_k : 0;
  read.values = QR_TRY(reader.add("output", given.out, tokens * shape.row_bytes(), 1, true));
  read.rows =
      QR_TRY(reader.add("rows", given.rows, uint64_t{shape.rows()} * shape.row_bytes(), 1, false));
  read.route = QR_TRY(reader.add("route", given.route, shape.route_bytes(), 16, false));
  read.weights =
      reinterpret_cast<float*>(QR_TRY(reader.add("weights", given.weights, 4 * weights, 4, false)));
  return std::move(reader.arguments);
}

}  // namespace qr::client
