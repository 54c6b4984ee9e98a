// The wide kernels of a dispatch and a combine, which move the rows.
#include <array>
#include <utility>

#include "kernels/gpu/device/addresses.cuh"
#include "kernels/gpu/experts/row_formats.cuh"
#include "kernels/gpu/experts/seating.cuh"

namespace qr::gpu {
namespace {

// None of these kernels waits, so the next may be launched at once.
QR_DEVICE void begin() {
  await_previous_kernel();
  admit_next_kernel();
}

QR_DEVICE std::byte* row_at(std::byte* rows, uint32_t row, uint32_t row_bytes) {
  return rows + uint64_t{row} * row_bytes;
}

// An exact token need not pass through its own rank's inbox.
QR_DEVICE bool keeps_own_tokens(const ExpertCall& call) {
  return call.signature.codec == Codec::kExact && !call.signature.is_fp8;
}

// A row, and the slot that it takes in the inbox of each of `ranks`.
struct Delivery {
  std::byte* row;
  uint32_t ranks;
  uint32_t slot;
};

QR_DEVICE Delivery delivery_of_token(const ExpertArgs& args, uint32_t token) {
  const ExpertShape& shape = args.shape;
  const uint32_t k = choice_of_lane();
  const uint64_t id = k < shape.top_k ? expert_id(args.call, token * shape.top_k + k) : -1;
  const uint32_t rank_bit =
      id < shape.experts() ? 1U << static_cast<uint32_t>(id) / shape.local_experts : 0;
  const uint32_t kept = keeps_own_tokens(args.call) ? 1U << args.rank : 0;
  return {row_at(args.call.values, token, shape.row_bytes()), union_of_lanes(rank_bit) & ~kept,
          args.rank * shape.max_tokens + token};
}

// A rank that reads the row in place is sent only its number. The route is the caller's memory, so
// nothing in it is trusted.
QR_DEVICE Delivery delivery_of_result(const ExpertArgs& args, uint32_t index, uint32_t part,
                                      uint64_t exchange) {
  const ExpertShape& shape = args.shape;
  const Origin origin = route_origins(args)[index];
  const uint32_t rank = origin.choice / shape.choices();
  const uint32_t slot = origin.choice - rank * shape.choices();
  if (rank >= shape.world || origin.row >= shape.rows()) return {};
  if (!args.call.reads_in_place(rank, args.rank))
    return {row_at(args.call.rows, origin.row, shape.row_bytes()), 1U << rank, slot};
  if (part == 0 && thread_of_team() == 0) Inbox(args, rank, exchange).put_seat(slot, origin.row);
  return {};
}

template <class Format>
__global__ __launch_bounds__(kThreads) void send_rows(QR_KERNEL_ARGUMENT(ExpertArgs) args) {
  QR_SHARED(shared, Seating::Shared);
  begin();
  const bool dispatches = args.call.dispatches();
  if (!dispatches || blockIdx.x != 0) {
    const uint64_t exchange = args.state->exchanges;
    const uint32_t items =
        dispatches ? args.call.tokens : min(route_header(args).rows, args.shape.most_origins());
    // After a failure, a slow peer may still be reading this inbox.
    if (any_of_warp(has_failed(args.group))) return;
    each_row_part(items, args.parts, dispatches ? 1 : 0, [&](uint32_t item, uint32_t part) {
      const Delivery to = dispatches ? delivery_of_token(args, item)
                                     : delivery_of_result(args, item, part, exchange);
      if (to.ranks == 0) return;
      const Format format(args, part);
      const auto wire = format.encode(to.row);
      each_bit(to.ranks,
               [&](uint32_t rank) { format.put(Inbox(args, rank, exchange).slot(to.slot), wire); });
    });
  } else if (__syncthreads_and(!has_failed(args.group)) != 0) {
    Seating(args, shared).run();
  }
}

// A token that has arrived, and its rows among this rank's experts.
class Arrival {
 public:
  // Also writes the token's part of the route, if `writes_route`.
  QR_DEVICE Arrival(const ExpertArgs& args, uint32_t item, bool writes_route) {
    const ExpertShape& shape = args.shape;
    const uint32_t rank = item % shape.world;
    const uint32_t token = item / shape.world;
    const uint32_t k = choice_of_lane();
    const uint32_t slot_index = rank * shape.max_tokens + token;
    const uint32_t choice = slot_index * shape.top_k + k;
    const Inbox inbox(args, args.rank, args.state->exchanges - 1);
    const bool exists = token < args.state->tokens[rank] && k < shape.top_k;
    const Seat seat{exists ? inbox.seat(choice) : 0};
    const uint32_t expert = seat.expert() - args.rank * shape.local_experts;
    const bool is_here = seat.exists() && expert < shape.local_experts && seat.first_choice() == k;
    const Origin first =
        is_here ? args.state->firsts[rank * shape.local_experts + expert] : Origin{};
    row_ = first.row + seat.position();
    slot = rank == args.rank && keeps_own_tokens(args.call)
               ? row_at(args.call.values, token, shape.row_bytes())
               : inbox.slot(slot_index);
    choices_ = union_of_lanes(is_here ? 1U << k : 0);
    if (!writes_route || thread_of_team() >= kMaxTopK) return;
    if (is_here) route_origins(args)[first.choice + seat.position()] = {row_, choice};
    if (exists && rank == args.rank) route_seats(args)[token * shape.top_k + k] = seat;
  }

  QR_DEVICE bool is_wanted() const { return choices_ != 0; }

  template <class Body>
  QR_DEVICE void each_row(Body body) const {
    each_bit(choices_, [&](uint32_t k) { body(from_lane(row_, k)); });
  }

  std::byte* slot;

 private:
  uint32_t row_;  // of this lane's choice
  uint32_t choices_;
};

template <class Body>
QR_DEVICE void each_arrival(const ExpertArgs& args, Body body) {
  begin();
  const uint32_t items = args.state->most_tokens * args.shape.world;
  each_row_part(items, args.parts, 0, [&](uint32_t item, uint32_t part) {
    const Arrival arrival(args, item, part == 0);
    if (arrival.is_wanted()) body(arrival, part);
  });
}

// For exact rows, and for FP8 with its scales.
__global__ __launch_bounds__(kThreads) void spread_bytes(QR_KERNEL_ARGUMENT(ExpertArgs) args) {
  const bool is_fp8 = args.call.signature.is_fp8;
  const uint32_t row_bytes = is_fp8 ? args.shape.hidden : args.shape.row_bytes();
  const uint32_t groups = is_fp8 ? args.shape.hidden / kFp8GroupValues : 0;
  each_arrival(args, [&](const Arrival& arrival, uint32_t number) {
    const ExactRows::Part part(row_bytes, number);
    const auto piece = part.load<Sharing::kStaging>(arrival.slot);
    constexpr uint32_t kPartGroups = kExactPartBytes / kFp8GroupValues;
    const uint32_t group = number * kPartGroups + thread_of_team();
    const bool has_scale = thread_of_team() < kPartGroups && group < groups;
    const float scale =
        has_scale ? load_at<Sharing::kStaging, float>(arrival.slot + row_bytes, 4 * group) : 0;
    arrival.each_row([&](uint32_t row) {
      part.store<Sharing::kPrivate>(row_at(args.call.rows, row, row_bytes), piece);
      if (has_scale) args.call.scales[uint64_t{row} * groups + group] = scale;
    });
  });
}

template <Codec kCodec>
__global__ __launch_bounds__(kThreads) void spread_coded(QR_KERNEL_ARGUMENT(ExpertArgs) args) {
  each_arrival(args, [&](const Arrival& arrival, uint32_t part) {
    RunsOfRow(args.shape, part)
        .store(CodedRows<kCodec>(args, part).decode(arrival.slot), [&](auto store) {
          arrival.each_row(
              [&](uint32_t row) { store(row_at(args.call.rows, row, args.shape.row_bytes())); });
        });
  });
}

// Where the results for one of this rank's tokens lie.
class Results {
 public:
  QR_DEVICE Results(const ExpertArgs& args, uint32_t token) {
    const ExpertShape& shape = args.shape;
    const uint32_t k = choice_of_lane();
    const uint32_t first = token * shape.top_k;
    const Inbox inbox(args, args.rank, args.state->exchanges - 1);
    const Seat seat = k < shape.top_k ? route_seats(args)[first + k] : Seat{};
    weight_ = k < shape.top_k ? args.call.weights[first + k] : 0;
    const uint32_t rank = min(seat.expert() / shape.local_experts, shape.world - 1);
    const uint32_t slot = first + min(seat.first_choice(), shape.top_k - 1);
    const bool is_in_place = seat.exists() && args.call.reads_in_place(args.rank, rank);
    rows_.own = inbox.slot(slot);
    if (is_in_place) {
      std::byte* const rows = rank == args.rank
                                  ? args.call.rows
                                  : args.rows_buffer[rank] + args.state->rows_offsets[rank];
      rows_.own = row_at(rows, min(inbox.seat(slot), shape.rows() - 1), shape.row_bytes());
    }
    choices = union_of_lanes(seat.exists() ? 1U << k : 0);
    in_place = union_of_lanes(is_in_place ? 1U << k : 0);
  }

  QR_DEVICE std::byte* row(uint32_t k) const { return rows_.of(k); }
  QR_DEVICE float weight(uint32_t k) const {
    return bits_as<float>(from_lane(bits_as<uint32_t>(weight_), k));
  }

  uint32_t choices;  // a bit for each that has an expert
  uint32_t in_place;

 private:
  Addresses rows_{};
  float weight_;
};

// The product is rounded before it is added, as in a plain loop on any device.
QR_DEVICE void add_weighted(float& sum, float weight, float value) {
  sum += __fmul_rn(weight, value);
}

// 0, or NaN after a failure, when nothing may be read.
QR_DEVICE float first_sum(bool has_failed) { return has_failed ? bits_as<float>(~kSignBit) : 0; }

// The loads of `kAtOnce` rows are in flight together.
template <class Float, uint32_t kPartBytes, int kAtOnce>
QR_DEVICE void sum_exact_part(const ExpertArgs& args, uint32_t token, uint32_t number,
                              bool has_failed) {
  constexpr int kAtoms = kPartBytes / kTeamThreads / kAtomBytes;
  using Piece = typename RowPart<kAtoms>::Piece;
  const RowPart<kAtoms> part(args.shape.row_bytes(), number);
  const Results results(args, token);
  float sums[kAtoms * Float::kValues];
  QR_UNROLL
  for (float& sum : sums) sum = first_sum(has_failed);
  const uint32_t choices = has_failed ? 0 : results.choices;
  QR_NO_UNROLL
  for (uint32_t first = 0; first < args.shape.top_k; first += kAtOnce) {
    Piece pieces[kAtOnce];
    const auto each = [&](auto body) {
      QR_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        if ((choices >> (first + i) & 1) != 0) body(first + i, pieces[i].packet);
      }
    };
    each([&](uint32_t k, auto& packet) {
      part.template in<Sharing::kStaging>(results.row(k)).load_aligned(thread_of_team(), packet);
    });
    each([&](uint32_t k, auto& packet) {
      part.template in<Sharing::kStaging>(results.row(k)).load_rest(thread_of_team(), packet);
      const float weight = results.weight(k);
      QR_UNROLL
      for (int i = 0; i < kAtoms * Float::kValues; ++i)
        add_weighted(sums[i], weight,
                     Float::widen(packet[0].atom[i / Float::kValues], i % Float::kValues));
    });
  }
  Piece sum;
  QR_UNROLL
  for (int i = 0; i < kAtoms; ++i) sum.packet[0].atom[i] = Float::narrow(&sums[i * Float::kValues]);
  part.template store<Sharing::kPrivate>(row_at(args.call.values, token, args.shape.row_bytes()),
                                         sum);
}

template <uint32_t kPartBytes, int kAtOnce>
QR_KERNEL(2 * kThreads)
void sum_exact(QR_KERNEL_ARGUMENT(ExpertArgs) args) {
  begin();
  const bool is_failed = any_of_warp(has_failed(args.group));
  with_float(args.shape.dtype, [&]<class Float>() {
    each_row_part(args.call.tokens, args.parts, 0, [&](uint32_t token, uint32_t part) {
      sum_exact_part<Float, kPartBytes, kAtOnce>(args, token, part, is_failed);
    });
  });
}

template <Codec kCodec>
__global__ __launch_bounds__(kThreads) void sum_coded(QR_KERNEL_ARGUMENT(ExpertArgs) args) {
  begin();
  const bool is_failed = any_of_warp(has_failed(args.group));
  each_row_part(args.call.tokens, args.parts, 0, [&](uint32_t token, uint32_t part) {
    const RunsOfRow runs(args.shape, part);
    const Results results(args, token);
    Values sums;
    QR_UNROLL
    for (float& sum : sums.value) sum = first_sum(is_failed);
    each_bit(is_failed ? 0 : results.choices, [&](uint32_t k) {
      std::byte* const row = results.row(k);
      const Values values = (results.in_place >> k & 1) != 0
                                ? runs.load<Sharing::kStaging>(row)
                                : CodedRows<kCodec>(args, part).decode(row);
      const float weight = results.weight(k);
      QR_UNROLL
      for (int i = 0; i < kRunValues; ++i) add_weighted(sums.value[i], weight, values.value[i]);
    });
    runs.store(sums,
               [&](auto store) { store(row_at(args.call.values, token, args.shape.row_bytes())); });
  });
}

template <Codec kCodec>
ExpertKernels kernels_for() {
  const auto erased = [](auto* function) { return reinterpret_cast<const void*>(function); };
  if constexpr (is_lossy(kCodec)) {
    return {erased(&send_rows<CodedRows<kCodec>>), erased(&spread_coded<kCodec>),
            erased(&sum_coded<kCodec>)};
  } else {
    using Format = std::conditional_t<kCodec == Codec::kExact, ExactRows, Fp8Rows>;
    return {erased(&send_rows<Format>), erased(&spread_bytes),
            erased(&sum_exact<kExactPartBytes, 4>)};
  }
}

template <size_t... kCodecNumbers>
auto kernels_by_codec(std::index_sequence<kCodecNumbers...>) {
  return std::array{kernels_for<static_cast<Codec>(kCodecNumbers)>()...};
}

}  // namespace

std::span<const ExpertKernels> expert_kernels() {
  static const auto kAll = kernels_by_codec(std::make_index_sequence<kCodecs.size()>());
  return kAll;
}

const void* expert_short_sum_address() {
  return reinterpret_cast<const void*>(&sum_exact<kShortSumPartBytes, 8>);
}

}  // namespace qr::gpu
