// One block that makes a rank's table of column scales, ahead of a refined kernel: see
// kernels/codec/column_scales.h.
//
// Inline, it is also the call's gate, and adds its row length to block 0's handshake. A peer
// without rows launches no such kernel, and its call's own handshake says so. Unless all lengths
// are equal, every scale is 1. Under the daemon executor, step 0 offers and step 1 adopts.
#include "kernels/gpu/algorithm/kernel_addresses.h"
#include "kernels/gpu/codec/run_scales.cuh"
#include "kernels/gpu/device/lanes.cuh"
#include "kernels/gpu/fusion/any_io.cuh"
#include "kernels/gpu/protocol/handshake.cuh"

namespace qr::gpu {
namespace {

// A thread offers and adopts this many adjacent columns at once.
constexpr uint32_t kColumns = 8;
using Offers = Words<kColumns / 4>;

template <int kCount>
QR_DEVICE TableEntries<kCount>& entries(const CallView& call, uint32_t column) {
  return *reinterpret_cast<TableEntries<kCount>*>(scale_table(call) + column);
}

// Calls `body` with the atom at `offset` of each sampled row.
template <class Body>
QR_DEVICE void each_sample(const Context& context, uint32_t offset, Body body) {
  const CallView& call = context.call;
  const Layout& layout = call.prologue.layout;
  const std::byte* const in = call.buffers[context.rank].in;
  const uint32_t row_bytes = call.row_length * size_of(call.dtype);
  const RowSample sample{call.size_bytes / row_bytes, layout.shares, context.rank, context.world};
  if (call.prologue.slabs.count != 0 ||
      (reinterpret_cast<uintptr_t>(in) | layout.share_pitch) % kAtomBytes != 0) {
    QR_NO_UNROLL
    for (uint32_t i = 0; i < kSampledRows; ++i) {
      Packet<1> one[1];
      AnyLoad(call.prologue, call.dtype, call.rule.saturate, in, sample[i].number * row_bytes, 0)
          .load(sample[i].share, row_bytes, [=](int) { return offset; }, one);
      body(one[0].atom[0]);
    }
    return;
  }
  Atom atoms[kSampledRows];
  QR_UNROLL
  for (uint32_t i = 0; i < kSampledRows; ++i) {
    atoms[i] = load_from<Atom>(in + sample[i].share * layout.share_pitch +
                               sample[i].number * row_bytes + offset);
  }
  QR_UNROLL
  for (const Atom& atom : atoms) body(atom);
}

QR_DEVICE uint32_t sum_of_threads(uint32_t own) {
  QR_SHARED(parts, uint32_t[kThreads / 32]);
  own = across_lanes<32>(own, [](uint32_t a, uint32_t b) { return a + b; });
  sync_block();
  if (threadIdx.x % 32 == 0) parts[threadIdx.x / 32] = own;
  sync_block();
  uint32_t sum = 0;
  for (const uint32_t part : parts) sum += part;
  return sum;
}

// Leaves each column's level in the table, and returns their mean.
template <class Float>
QR_DEVICE uint32_t measure_levels(const Context& context) {
  uint32_t sum = 0;
  uint32_t known = 0;
  QR_NO_UNROLL
  for (uint32_t atom = threadIdx.x; atom * Float::kValues < context.call.row_length;
       atom += kThreads) {
    ColumnLevel columns[Float::kValues];
    each_sample(context, atom * kAtomBytes, [&](const Atom& values) {
      QR_UNROLL
      for (int i = 0; i < Float::kValues; ++i) columns[i].add(Float::widen(values, i));
    });
    TableEntries<Float::kValues> levels;
    QR_UNROLL
    for (int i = 0; i < Float::kValues; ++i) {
      levels.column[i] = columns[i].level();
      sum += levels.column[i];
      known += levels.column[i] != 0 ? 1 : 0;
    }
    entries<Float::kValues>(context.call, atom * Float::kValues) = levels;
  }
  sum = sum_of_threads(sum);
  return sum / max(sum_of_threads(known), 1U);
}

// Where rank `to` reads the offer of rank `from`.
QR_DEVICE Window offer_window(const Context& context, uint32_t from, uint32_t to) {
  const bool pushes = context.group.link.pushes;
  const uint32_t offset =
      context.group.layout.offers_offset + (pushes ? from : 0) * kMaxScaledColumns;
  return context.channel(pushes ? to : from).window({offset, context.call.row_length});
}

// Peers have read the last offer, since they did so before their kernels of that call started.
QR_DEVICE void offer(const Context& context) {
  const CallView& call = context.call;
  const uint32_t mean =
      with_float(call.dtype, [&]<class Float>() { return measure_levels<Float>(context); });
  QR_NO_UNROLL
  for (uint32_t column = threadIdx.x * kColumns; column < call.row_length;
       column += kThreads * kColumns) {
    const auto levels = entries<kColumns>(call, column);
    Offers offers{};
    QR_UNROLL
    for (uint32_t i = 0; i < kColumns; ++i)
      offers.word[i / 4] |= offer_of(levels.column[i], mean) << i % 4 * 8;
    for (uint32_t to = 0; to < (context.group.link.pushes ? context.world : 1); ++to)
      store<Sharing::kStaging>(offer_window(context, context.rank, to), column, offers);
  }
}

// Whether all ranks have this one's row length.
QR_DEVICE bool exchange_row_lengths(Context& context) {
  finish_own_accesses();
  sync_block();
  const HandshakeWord mine = HandshakeWord::of_this_thread();
  uint64_t length = context.call.row_length;
  if (mine.exists(context.world) && mine.word <= kRowLengthWord) {
    // Each pairs with the other in a peer: an offer is visible before its row length.
    send_handshake<true>(context);
    const uint64_t theirs = await_handshake<true>(context, false);
    if (mine.word == kRowLengthWord) length = theirs;
  }
  return all_of_block(length == context.call.row_length);
}

QR_DEVICE void adopt(const Context& context, bool all_offered) {
  constexpr uint32_t kBatch = 4;
  const CallView& call = context.call;
  QR_NO_UNROLL
  for (uint32_t column = threadIdx.x * kColumns; column < call.row_length + kBlockValues;
       column += kThreads * kColumns) {
    ColumnScale columns[kColumns];
    QR_NO_UNROLL
    for (uint32_t lowest = 0; all_offered && lowest < context.world; lowest += kBatch) {
      Offers offers[kBatch]{};
      QR_UNROLL
      for (uint32_t i = 0; i < kBatch; ++i) {
        if (lowest + i >= context.world) continue;
        offers[i] = load<Sharing::kStaging, Offers>(offer_window(context, lowest + i, context.rank),
                                                    column % call.row_length);
      }
      QR_UNROLL
      for (const Offers& of_rank : offers) {
        QR_UNROLL
        for (uint32_t i = 0; i < kColumns; ++i)
          columns[i].add(of_rank.word[i / 4] >> i % 4 * 8 & 0xff);
      }
    }
    TableEntries<kColumns> scales;
    QR_UNROLL
    for (uint32_t i = 0; i < kColumns; ++i)
      scales.column[i] = all_offered ? columns[i].scale() : ColumnScale::kNeutral;
    entries<kColumns>(call, column) = scales;
  }
}

QR_KERNEL(kThreads) void column_scales(QR_KERNEL_ARGUMENT(KernelArgs) args) {
  await_previous_kernel();
  Context context(args, {0}, args.group.world, args.group.state != nullptr);
  if (!context.sync_ok()) return;
  if (args.call.only_step == 0) offer(context);
  if (!context.is_inline && args.call.only_step == 0) return;
  const bool all_offered = !context.is_inline || exchange_row_lengths(context);
  if (context.sync_ok()) adopt(context, all_offered);
}

}  // namespace

const void* column_scales_address() { return reinterpret_cast<const void*>(&column_scales); }

}  // namespace qr::gpu
