#include "kernels/select/resolver.h"

namespace qr {
namespace {

// An output of the task that can hold the sums between two phases. Null if there is none.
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

SlabPhase slab_phase(const Task& task) {
  return {task, has_aligned_slabs(task) && alignment_of(task.out.data) == kAtomBytes &&
                    !task.epilogue.norm.exists()};
}

Dispatch dispatch_of(const Plan& plan, const Call& call) {
  if (plan.executor == Executor::kInline) return Dispatch::kInline;
  return call.in_group_buffers() ? Dispatch::kDaemon : Dispatch::kBounce;
}

}  // namespace

ResolvedCall Resolver::resolve(const Task& task) {
  const Call& call = task.call;
  const Signature signature = sign(call);
  const Dispatch dispatch = dispatch_of(plan_, call);
  const bool has_exchange = plan_.world > 1 || call.slabs == 0 || is_lossy(call.codec);
  if (dispatch == Dispatch::kInline && signature != signature_) {
    signature_ = signature;
    candidates_ = candidates_for(call);
  }
  const Split how = has_exchange && launches_inline(plan_) ? split(task) : Split{};

  ResolvedCall resolved{task, signature, dispatch, candidates_.route, how.kernel, {}, {}, {}};
  if (task.epilogue.norm.exists() && !how.fuses_norm) resolved.norm = NormPhase{how.sums};
  if (!has_exchange) {
    resolved.slab_sum = slab_phase(task);
    return resolved;
  }
  // The exchange is the caller's task, less what the other phases do.
  Task& exchange = resolved.exchange.emplace(task);
  if (how.summed_slabs != nullptr) {
    resolved.slab_sum =
        slab_phase({call, task.in, {how.summed_slabs}, task.prologue, {task.epilogue.layout, {}}});
    exchange.in.data = how.summed_slabs;
    exchange.prologue.slabs = {};
  }
  if (how.sums != nullptr) {
    exchange.out.data = how.sums;
    exchange.epilogue.norm = {};
  }
  return resolved;
}

Resolver::Candidates Resolver::candidates_for(const Call& call) const {
  Candidates found{route(plan_, call, call.in_group_buffers())};
  if (!launches_inline(plan_)) return found;
  const Route& way = found.route;
  found.plain = kernel_for(call, plan_.world, way, Fusion::kNone);
  if (call.slabs == 0 && call.norm == NormOutput::kNone) return found;

  const auto specialized = [&](Fusion fusion) {
    return find_kernel(kernel_key(call, plan_.world, way.algorithm, way.protocol, fusion));
  };
  found.general = kernel_for(call, plan_.world, way, Fusion::kAny);
  if (way.protocol != Protocol::kLl || way.tile_bytes <= kSmallTileBytes)
    found.with_slabs = specialized(Fusion::kSlabs);
  if (way.suits_norm) found.with_norm = specialized(Fusion::kNorm);
  return found;
}

// The fastest is a specialized kernel. Next is the plain kernel with separate phases, which need
// scratch memory. The general kernel is last. Peers see the same bytes whichever runs, so each rank
// chooses for itself.
Resolver::Split Resolver::split(const Task& task) const {
  const bool has_norm = task.epilogue.norm.exists();
  const bool has_slabs = task.call.slabs != 0;
  if (!has_norm && !has_slabs) return {candidates_.plain};
  if (!has_norm && candidates_.with_slabs && has_aligned_slabs(task))
    return {*candidates_.with_slabs};

  std::byte* const scratch = scratch_of(task);
  std::byte* const summed_slabs = has_slabs ? scratch : nullptr;
  const bool reads_slabs = has_slabs && scratch == nullptr;
  if (has_norm && !reads_slabs && candidates_.with_norm && has_aligned_norm(task))
    return {.kernel = *candidates_.with_norm, .summed_slabs = summed_slabs, .fuses_norm = true};
  if (scratch == nullptr) return {candidates_.general};
  return {candidates_.plain, summed_slabs, has_norm ? scratch : nullptr};
}

}  // namespace qr
