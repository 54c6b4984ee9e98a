#include <algorithm>
#include <array>

#include "kernels/api/host_access.h"
#include "kernels/api/rank.h"
#include "kernels/cpu/peers.h"
#include "kernels/cpu/pipeline.h"
#include "proto/base/error.h"

namespace qr {
namespace cpu {
namespace {

bool is_readable(const Region& region) {
  return region.size_bytes == 0 || cpu_can_read(region.data).value_or(true);
}

class CpuRankExecutor final : public RankExecutor {
 public:
  explicit CpuRankExecutor(JoinedGroup group)
      : space_(group.plan, std::move(group.staging)),
        control_(*group.control),
        peers_(control_, group.plan.first_counter) {}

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
    peers_.begin_call({.signature = resolved.signature,
                       .call = 0,
                       .in_offset = task.in.offset,
                       .out_offset = task.out.offset,
                       .route = sign(resolved.route)});
    if (task.call.collective == Collective::kDecline) return peers_.decline();
    const DefaultFloatMode mode;
    const Pipeline pipeline(space_, task, resolved.route, control_.rank(), peers_.steps());
    if (resolved.route.protocol == Protocol::kZeroCopy) return run_zero_copy(task, pipeline);
    for (uint32_t step = 0; step < resolved.route.steps(); ++step) {
      if (!pipeline.run_step(step, peers_)) return peers_.error();
    }
    return Ok{};
  }

  Result<> hand_off(const Task& task, const HandOff& piece, void*) override {
    const DefaultFloatMode mode;
    for (uint32_t share = 0; piece.in != nullptr && share < task.prologue.layout.shares; ++share) {
      load(task, {share, piece.position, piece.size_bytes}, piece.in + share * piece.size_bytes);
    }
    // Pairs with the daemon's acquire of `ready`: the input is visible before the ticket.
    store_release(control_.own().ready, piece.ticket);
    ring_doorbell(control_.page().daemon_doorbell);
    QR_TRY(control_.await_daemon(piece.ticket, piece.call));
    for (uint32_t share = 0; piece.out != nullptr && share < task.epilogue.layout.shares; ++share) {
      store(task, {share, piece.position, piece.size_bytes}, piece.out + share * piece.size_bytes);
    }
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

 private:
  Result<> run_zero_copy(const Task& task, const Pipeline& pipeline) {
    // The entry barrier: all inputs are ready, and all outputs may be written.
    peers_.signal();
    if (!peers_.wait(1)) return peers_.error();
    std::array<const std::byte*, kMaxRanks> in;
    std::array<std::byte*, kMaxRanks> out;
    for (int rank = 0; rank < control_.world(); ++rank) {
      in[rank] = task.in.parts[rank].get() + peers_.request_of(rank).in_offset;
      out[rank] = task.out.parts[rank].get() + peers_.request_of(rank).out_offset;
    }
    // A peer that has aborted may already be reusing its buffers. So check before writing to them,
    // and again before trusting what was read.
    QR_TRY(control_.status());
    pipeline.run_zero_copy(in, out);
    std::atomic_thread_fence(std::memory_order_acquire);
    QR_TRY(control_.status());
    peers_.signal();
    if (!peers_.wait(2)) return peers_.error();
    return Ok{};
  }

  const Workspace space_;
  ControlBlock& control_;
  Peers peers_;
  bool has_passed_ = false;
};

}  // namespace
}  // namespace cpu

std::unique_ptr<RankExecutor> make_cpu_rank_executor(JoinedGroup group) {
  return std::make_unique<cpu::CpuRankExecutor>(std::move(group));
}

}  // namespace qr
