// The prologue (load) and the epilogue (store) on the CPU, and the steps that need no peer.
#pragma once

#include "kernels/api/permutation.h"
#include "kernels/cpu/arithmetic.h"
#include "kernels/select/task.h"

namespace qr::cpu {

// A stretch of one share of a task's input or output.
struct Range {
  uint32_t share;
  uint64_t position;
  size_t size_bytes;
};

Writes writes_of(const Task& task);

// These do nothing past the end of an unequal share, or to a side that the rank lacks.
void load(const Task& task, Range range, std::byte* to);
void store(const Task& task, Range range, const std::byte* from, Reads reads = Reads::kShared);

// The values in one piece: where they lie if they need no load step, else in `scratch`.
const std::byte* view(const Task& task, Range range, std::byte* scratch);
// Where to put values that store() is then called with, which spares it the copy if it can.
std::byte* target(const Task& task, Range range, std::byte* scratch);

void normalize(const Task& task);
void permute(const Permutation& permutation);

}  // namespace qr::cpu
