// Parking, which keeps kernels that wait for their peers from filling a GPU for good.
//
// A block whose peers do not come within its patience notes where it stands, and exits. Only the
// first such block of a kernel stays, as the keeper, and runs the parked blocks' parts in turn. So
// a kernel that cannot go on soon holds a single multiprocessor. docs/design.md has the argument.
#pragma once

#include "kernels/gpu/protocol/context.cuh"

namespace qr::gpu {

QR_DEVICE volatile uint32_t& mark_of(const GroupView& group, uint32_t block) {
  return state_of(group, block).parked;
}

// Saves the step at which the part resumes. True if these threads must stay, as the keeper.
QR_DEVICE bool park(const GroupView& group, Part part, uint32_t ring_area) {
  finish_own_accesses();
  sync_block();
  return ask_once([&] {
    // Counted before it is marked, so that the keeper cannot finish it and then count it off first.
    const bool keeps = part.is_kept || atomicAdd(&group.state->keeper.parked_blocks, 1U) == 0;
    state_of(group, part.block).ring_area = ring_area;
    // Pairs with the fence in next_part(). It also completes what this block has sent, which
    // could otherwise land on top of what the keeper sends later.
    fence();
    mark_of(group, part.block) = part.first_step + 1;
    return keeps;
  });
}

// False if it was the last, and the keeper is done.
QR_DEVICE bool unpark(const GroupView& group, uint32_t block) {
  sync_block();
  return ask_once([&] {
    mark_of(group, block) = 0;
    // The next keeper must not find the old mark.
    fence();
    return atomicAdd(&group.state->keeper.parked_blocks, ~0U) != 1;
  });
}

// The next parked block after `block`, in a circle. One is marked already, or is about to be.
QR_DEVICE uint32_t find_parked(const KernelArgs& args, uint32_t block) {
  do {
    block = block + 1 == args.call.route.blocks ? 0 : block + 1;
  } while (ask_once([&] { return mark_of(args.group, block) == 0; }));
  return block;
}

// The keepers of two ranks make little headway unless they run the same block. To meet, each waits
// at its lowest parked block for longer than a sweep of the others takes. From there they go on
// together.
QR_DEVICE void set_patience(const GroupView& group, Part last, uint32_t next, bool has_finished) {
  Keeper& keeper = group.state->keeper;
  const uint64_t now = clock_ticks();
  if (!last.is_kept) keeper.waits_since = now - group.patience_ticks;
  if (has_finished) keeper.waits_since = now;
  if (!last.is_kept || keeper.patience != 0) keeper.sweep_start = now;
  const bool lingers = has_finished || next <= last.block;
  keeper.patience = lingers ? group.patience_ticks + 2 * (now - keeper.sweep_start) : 0;
}

// What the threads run after `part`, which has ended or must be parked at `part.first_step`. If the
// result's `is_kept` is false, they exit. Every thread must call.
QR_DEVICE Part next_part(const KernelArgs& args, Part part, bool has_ended, uint32_t ring_area) {
  const GroupView& group = args.group;
  if (!(has_ended ? part.is_kept && unpark(group, part.block) : park(group, part, ring_area)))
    return {};
  const uint32_t block = find_parked(args, part.block);
  if (threadIdx.x == 0) {
    set_patience(group, part, block, has_ended);
    fence();
  }
  sync_block();
  return {block, mark_of(group, block) - 1, true};
}

}  // namespace qr::gpu
