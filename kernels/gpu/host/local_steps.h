// Queues the kernels that need no peer. The GPU must be current.
#pragma once

#include "kernels/api/rank.h"
#include "kernels/gpu/host/gpu.h"
#include "kernels/gpu/local/local_kernels.h"

namespace qr::gpu {

class LocalSteps {
 public:
  LocalSteps(const Gpu& gpu, Stream stream) : gpu_(gpu), stream_(stream) {}

  // The prologue, into the bounce buffer.
  Result<> load(const Task& task, const HandOff& piece) const;
  // The epilogue. It poisons the output instead if `done` has not reached the piece's ticket.
  Result<> store(const Task& task, const HandOff& piece, const uint64_t* done, RankPage& own) const;
  Result<> move(MoveArgs args) const;
  Result<> copy_word(CopyWordArgs args) const;
  Result<> poison(const Task& task) const;

  // Sums the split-K slabs of a single share into the output, and adds the residual if there is
  // one.
  Result<> sum_slabs(const SlabPhase& phase) const;
  // If `sums` is not null, the residual is first added to those.
  Result<> normalize(const Task& task, const std::byte* sums) const;
  Result<> permute(const Permutation& permutation) const;

 private:
  // `awaits` says that the kernel calls await_previous_kernel().
  Result<> launch(LocalKernel kernel, uint64_t blocks, vendor::Argument argument,
                  bool awaits = false) const;

  const Gpu& gpu_;
  Stream stream_;
};

}  // namespace qr::gpu
