// The prologue (load) and the epilogue (store) on the CPU, and the steps that need no peer.
#pragma once

#include "kernels/api/permutation.h"
#include "kernels/cpu/arithmetic.h"
#include "kernels/select/task.h"

namespace qr::cpu {

// A byte range within one share of a task's input or output.
struct Range {
  uint32_t share;
  uint64_t position;
  size_t size_bytes;
};

Writes writes_of(const Task& task);

// Both skip what lies past the end of an unequal share, and do nothing if the rank has no input
// (load) or no output (store).
void load(const Task& task, Range range, std::byte* to);
void store(const Task& task, Range range, const std::byte* from, Reads reads = Reads::kShared);

// Returns the range's input as contiguous values: in place if no prologue is needed, or else loaded
// into `scratch`.
const std::byte* view(const Task& task, Range range, std::byte* scratch);
// Where to compute values that will be passed to store(): in the output if possible, so that
// store() need not copy them, or else in `scratch`.
std::byte* target(const Task& task, Range range, std::byte* scratch);

void normalize(const Task& task);
void permute(const Permutation& permutation);

}  // namespace qr::cpu
