#include "kernels/select/resolver.h"

namespace qr {
namespace {

// An output of the task that can hold the sums between two steps. Null if there is none.
std::byte* scratch_of(const Task& task) {
  const Norm& norm = task.epilogue.norm;
  if (task.call.collective != Collective::kAllReduce) return nullptr;
  if (task.out.data != norm.residual) return task.out.data;
  return norm.is_fp8 ? nullptr : norm.out;
}

bool has_aligned_norm(const Task& task) {
  const Norm& norm = task.epilogue.norm;
  return alignment_of(task.out.data, norm.residual, norm.weight, norm.out) == kAtomBytes;
}

}  // namespace

ResolvedCall Resolver::resolve(const Task& task) {
  const Call& call = task.call;
  ResolvedCall resolved{task, sign(call)};
  if (call.norm != NormOutput::kNone) resolved.norm = NormStep{nullptr};
  if (plan_.world == 1 && call.slabs != 0 && !is_lossy(call.codec)) {
    resolved.slab_sum = task;
    return resolved;
  }
  Task& exchange = resolved.exchange.emplace(task);
  if (plan_.executor == Executor::kDaemon) return resolved;

  if (resolved.signature != signature_) {
    signature_ = resolved.signature;
    route_ = route(plan_, call, call.in_group_buffers());
    if (launches_inline(plan_))
      plain_kernel_ = kernel_for(call, plan_.world, route_, Fusion::kNone);
  }
  resolved.route = route_;
  if (launches_inline(plan_)) resolved.kernel = fuse(resolved, exchange);
  return resolved;
}

// Decides which of the slab sum and the norm the exchange's kernel does, and returns that kernel.
// The fastest is a specialized kernel. Next is the plain kernel with a separate step, which needs
// scratch memory. The general kernel is last. The wire is the same, so each rank chooses for
// itself.
KernelId Resolver::fuse(ResolvedCall& resolved, Task& exchange) const {
  const Task& task = resolved.task;
  const bool has_norm = resolved.norm.has_value();
  bool has_slabs = task.call.slabs != 0;
  if (!has_norm && !has_slabs) return plain_kernel_;

  const auto specialized = [&](Fusion fusion) {
    return find_kernel(
        kernel_key(task.call, plan_.world, route_.algorithm, route_.protocol, fusion));
  };
  const bool tile_fits = route_.protocol != Protocol::kLl || route_.tile_bytes <= kSmallTileBytes;
  if (!has_norm && tile_fits && has_aligned_slabs(task)) {
    if (const std::optional<KernelId> kernel = specialized(Fusion::kSlabs)) return *kernel;
  }

  std::byte* const scratch = scratch_of(task);
  if (has_slabs && scratch != nullptr) {
    resolved.slab_sum = {task.call, task.in, {scratch}, task.prologue, {task.epilogue.layout, {}}};
    exchange.in.data = scratch;
    exchange.prologue.slabs = {};
    has_slabs = false;
  }

  if (!has_slabs && route_.suits_norm && has_aligned_norm(task)) {
    resolved.norm.reset();
    // NOLINTNEXTLINE(bugprone-unchecked-optional-access): only then does a route suit the norm
    return *specialized(Fusion::kNorm);
  }
  if (scratch == nullptr) return kernel_for(task.call, plan_.world, route_, Fusion::kAny);
  if (has_norm) {
    exchange.out.data = scratch;
    exchange.epilogue.norm = {};
    resolved.norm = NormStep{scratch};
  }
  return plain_kernel_;
}

}  // namespace qr
