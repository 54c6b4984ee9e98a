#include <algorithm>

#include "kernels/api/host_access.h"
#include "kernels/api/rank.h"
#include "kernels/cpu/experts.h"
#include "kernels/cpu/float_mode.h"
#include "kernels/cpu/inline_calls.h"
#include "proto/base/error.h"

namespace qr {
namespace cpu {
namespace {

bool is_readable(const Region& region) {
  return region.size_bytes == 0 || cpu_can_read(region.data).value_or(true);
}

void copy_in(const Task& task, const HandOff& piece) {
  for (uint32_t share = 0; piece.in != nullptr && share < task.prologue.layout.shares; ++share)
    load(task, {share, piece.position, piece.size_bytes}, piece.in + share * piece.size_bytes);
}

void copy_out(const Task& task, const HandOff& piece) {
  for (uint32_t share = 0; piece.out != nullptr && share < task.epilogue.layout.shares; ++share)
    store(task, {share, piece.position, piece.size_bytes}, piece.out + share * piece.size_bytes);
}

class CpuRankExecutor final : public CpuExecutor {
 public:
  explicit CpuRankExecutor(JoinedGroup group)
      : space_(group.plan, std::move(group.staging)), control_(*group.control) {
    if (runs_inline_on_cpu(space_.plan))
      inline_ = std::make_unique<InlineCalls>(space_, control_, group.single_copy);
  }

  void probe_peers() override { inline_->peer_memory().probe(); }
  Result<> settle_single_copy() override { return inline_->peer_memory().settle(); }

  // A program that joined before it used its GPU has a CPU group, and this catches its GPU
  // pointers. The check costs a system call, so it is skipped once a call has passed.
  Result<> check(std::span<const Region> regions, void*) override {
    if (has_passed_ || regions[0].size_bytes + regions[1].size_bytes == 0) return Ok{};
    has_passed_ = std::ranges::all_of(regions, is_readable);
    if (has_passed_) return Ok{};
    return error(Status::kInvalidArgument,
                 "this group is on the CPU, which cannot reach that memory; for a GPU, select it "
                 "before joining, or name its back end (QREDUCE_BACKEND)");
  }

  Result<> sum_slabs(const SlabPhase& phase, void*) override {
    const Task& task = phase.task;
    const DefaultFloatMode mode;
    const uint64_t size_bytes = task.call.size_bytes();
    for (uint64_t at = 0; at < size_bytes; at += space_.scratch_bytes) {
      const Range range{0, at, std::min(space_.scratch_bytes, size_bytes - at)};
      std::byte* const sums = target(task, range, space_.scratch.get());
      load(task, range, sums);
      store(task, range, sums);
    }
    return Ok{};
  }

  Result<> exchange(const ResolvedCall& resolved, const Task& task, void*) override {
    return inline_->run(resolved, task);
  }

  Result<> run_short(const ShortCall& call, const std::byte* in, std::byte* out) override {
    return inline_->run(call, in, out);
  }

  Result<> run_eager(const EagerTask& task, const Signature& signature) override {
    return inline_->run(task, signature);
  }

  Result<> hand_off(const Task& task, const HandOff& piece, void*) override {
    const DefaultFloatMode mode;
    copy_in(task, piece);
    if (piece.carry != nullptr) copy_in(carry_task(task), piece.of_carry());
    // Pairs with the daemon's acquire of `ready`: the input is visible before the ticket.
    store_release(control_.own().ready, piece.ticket);
    ring_doorbell(control_.page().daemon_doorbell);
    QR_TRY(control_.await_daemon(piece.ticket, piece.call));
    copy_out(task, piece);
    if (piece.carry != nullptr) copy_out(carry_task(task), piece.of_carry());
    return Ok{};
  }

  Result<> normalize(const Task& task, NormPhase, void*) override {
    const DefaultFloatMode mode;
    cpu::normalize(task);
    return Ok{};
  }

  Result<> permute(const Permutation& permutation, void*) override {
    cpu::permute(permutation);
    return Ok{};
  }

  Result<std::unique_ptr<ExpertExecutor>> make_experts(const ExpertShape& shape,
                                                       std::vector<Mapping> inboxes) override {
    return make_expert_executor(control_, shape, std::move(inboxes));
  }

 private:
  const Workspace space_;
  ControlBlock& control_;
  std::unique_ptr<InlineCalls> inline_;  // null under the daemon executor
  bool has_passed_ = false;
};

}  // namespace
}  // namespace cpu

void copy_on_cpu(std::byte* to, const std::byte* from, size_t size_bytes, uint64_t output_bytes) {
  cpu::copy(to, from, size_bytes, cpu::writes_for(output_bytes));
}

std::unique_ptr<CpuExecutor> make_cpu_rank_executor(JoinedGroup group) {
  return std::make_unique<cpu::CpuRankExecutor>(std::move(group));
}

}  // namespace qr
