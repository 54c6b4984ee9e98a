#include "kernels/gpu/host/local_steps.h"

#include <algorithm>

#include "kernels/codec/minifloat.h"

namespace qr::gpu {
namespace {

// The largest power of two, up to an atom, that divides them all.
template <class... Values>
uint32_t alignment_of(Values... values) {
  const uint64_t bits = (kAtomBytes | ... | bits_as<uint64_t>(values));
  return bits & -bits;
}

PermuteBy way_of(const Permutation& permutation, uint32_t unit) {
  // Where the tile loader measures faster.
  const bool is_short = permutation.row_bytes > kAtomBytes && permutation.row_bytes < kLineBytes;
  if (unit == kAtomBytes) return is_short ? PermuteBy::kShortRows : PermuteBy::kAtoms;
  return permutation.size_bytes() <= INT32_MAX ? PermuteBy::kBytes : PermuteBy::kManyBytes;
}

uint64_t start_of(const Place& place, const Layout& layout, uint32_t share) {
  return place.extents.empty() ? share * layout.share_pitch : place.extents[share].offset;
}

MoveArgs move_of(const Task& task, uint64_t size_bytes) {
  MoveArgs args{nullptr, nullptr, size_bytes, nan_pattern(task.call.dtype)};
  args.dtype = task.call.dtype;
  args.saturate = task.call.saturate;
  return args;
}

MoveArgs move_to_output(const Task& task, uint32_t share, uint64_t position, uint64_t size_bytes) {
  MoveArgs args = move_of(task, task.out.bytes_in(share, position, size_bytes));
  args.to = task.out.data + start_of(task.out, task.ends.out, share);
  args.to_position = position;
  args.ends.out = task.ends.out;
  args.ends.norm = task.ends.norm;
  return args;
}

void take_input(MoveArgs& args, const Task& task, uint32_t share, uint64_t position) {
  const uint32_t widening = task.call.slabs != 0 ? sizeof(float) / size_of(task.call.dtype) : 1;
  args.from = task.in.data + start_of(task.in, task.ends.in, share) * widening;
  args.from_position = position;
  args.ends.in = task.ends.in;
  args.ends.slabs = task.ends.slabs;
}

}  // namespace

bool has_aligned_slabs(const Task& task) {
  return task.ends.in.row_bytes == 0 && alignment_of(task.in.data, task.ends.slabs.pitch_bytes,
                                                     task.call.size_bytes()) == kAtomBytes;
}

bool has_aligned_norm(const Task& task) {
  const Norm& norm = task.ends.norm;
  return alignment_of(task.out.data, norm.residual, norm.weight, norm.out) == kAtomBytes;
}

Result<> LocalSteps::load(const Task& task, const HandOff& piece) const {
  for (uint32_t share = 0; share < task.ends.in.shares; ++share) {
    MoveArgs args = move_of(task, task.in.bytes_in(share, piece.position, piece.size_bytes));
    args.to = piece.in + share * piece.size_bytes;
    take_input(args, task, share, piece.position);
    QR_TRY(move(args));
  }
  return Ok{};
}

Result<> LocalSteps::store(const Task& task, const HandOff& piece, const uint64_t* done,
                           RankPage& own) const {
  for (uint32_t share = 0; share < task.ends.out.shares; ++share) {
    MoveArgs args = move_to_output(task, share, piece.position, piece.size_bytes);
    // With no bounce buffer this copies nothing, but still poisons the output after a failure.
    args.from = piece.out != nullptr ? piece.out + share * piece.size_bytes : args.to;
    args.done = done;
    args.ticket = piece.ticket;
    args.has_failed_call = &own.has_failed_call;
    QR_TRY(move(args));
  }
  return Ok{};
}

Result<> LocalSteps::copy_word(CopyWordArgs args) const {
  return launch(copy_word_kernel(), 1, &args);
}

Result<> LocalSteps::poison(const Task& task) const {
  // Unequal shares may not have been settled.
  const uint64_t size_bytes = task.call.is_unequal ? kMaxMessageBytes : task.call.size_bytes();
  for (uint32_t share = 0; share < task.ends.out.shares; ++share) {
    QR_TRY(move(move_to_output(task, share, 0, size_bytes)));
  }
  const Norm& norm = task.ends.norm;
  if (norm.out == nullptr) return Ok{};
  return move(norm.is_fp8 ? MoveArgs{norm.out, nullptr, task.call.count, kE4m3Nans}
                          : MoveArgs{norm.out, nullptr, size_bytes, nan_pattern(task.call.dtype)});
}

Result<> LocalSteps::sum_slabs(const Task& task, std::byte* to) const {
  MoveArgs args = move_of(task, task.call.size_bytes());
  args.to = to;
  take_input(args, task, 0, 0);
  if (!has_aligned_slabs(task) || alignment_of(to) != kAtomBytes) return move(args);
  return launch(slabs_kernel(args.dtype), ceil_div<uint64_t>(args.size_bytes, kSlabsBlockBytes),
                &args, true);
}

Result<> LocalSteps::load_and_store(const Task& task) const {
  if (task.ends.norm.residual == nullptr) return sum_slabs(task, task.out.data);
  MoveArgs args = move_to_output(task, 0, 0, task.call.size_bytes());
  take_input(args, task, 0, 0);
  return move(args);
}

Result<> LocalSteps::normalize(const Task& task, const std::byte* sums) const {
  const Call& call = task.call;
  NormArgs args{task.ends.norm, sums, task.out.data, call.count / call.columns, call.saturate};
  return launch(norm_kernel(call.dtype), args.rows, &args, true);
}

Result<> LocalSteps::permute(const Permutation& permutation) const {
  const uint32_t unit = alignment_of(permutation.in, permutation.out, permutation.row_bytes);
  SwapArgs args{permutation, 0, 0, 0};
  if (permutation.in != permutation.out) {
    return launch(permute_kernel(way_of(permutation, unit)),
                  ceil_div<uint64_t>(permutation.size_bytes(), kPermuteBlockBytes),
                  &args.permutation);
  }
  constexpr uint32_t kJobBytes = 32 * kKiB;
  args.part_bytes = std::min<uint64_t>(permutation.row_bytes, kJobBytes);
  args.rows = std::min(kThreads, kJobBytes / args.part_bytes);
  const uint64_t jobs = ceil_div<uint64_t>(permutation.rows(), args.rows) *
                        ceil_div<uint64_t>(permutation.row_bytes, args.part_bytes);
  for (; args.round < permutation.swap_rounds(); ++args.round)
    QR_TRY(launch(swap_kernel(unit), jobs, &args));
  return Ok{};
}

// Few blocks, since each may have to read `done`.
Result<> LocalSteps::move(MoveArgs args) const {
  return launch(move_kernel(),
                std::min(ceil_div<uint64_t>(args.size_bytes, kMoveBlockBytes),
                         uint64_t{4} * gpu_.info().multiprocessors),
                &args);
}

Result<> LocalSteps::launch(const void* kernel, uint64_t blocks, vendor::Argument argument,
                            bool awaits) const {
  // AMD counts a grid's threads in 32 bits.
  constexpr uint64_t kMostBlocks = 1 << 20;
  if (blocks == 0) return Ok{};
  return vendor::launch({kernel, dim3(static_cast<uint32_t>(std::min(blocks, kMostBlocks))),
                         dim3(kThreads), argument, stream_, awaits && gpu_.overlaps_launches()});
}

}  // namespace qr::gpu
