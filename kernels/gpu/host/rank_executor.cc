#include "kernels/gpu/host/rank_executor.h"

#include <algorithm>
#include <array>

#include "kernels/api/host_access.h"
#include "kernels/gpu/host/local_steps.h"
#include "kernels/gpu/host/stream_order.h"
#include "proto/base/error.h"

namespace qr::gpu {
namespace {

// Remembers the ranges that the driver has vouched for, so that a steady loop never asks again.
class RangeCheck {
 public:
  bool is_on(const Gpu& gpu, const std::byte* data, size_t size_bytes) {
    if (size_bytes == 0) return true;
    const uint64_t hash = reinterpret_cast<uintptr_t>(data) * 0x9e37'79b9'7f4a'7c15;
    Range& known = known_[hash >> (64 - kIndexBits)];
    if (known.data == data && known.size_bytes >= size_bytes) return true;
    if (!vendor::can_reach(gpu.ordinal(), data) ||
        !vendor::can_reach(gpu.ordinal(), data + size_bytes - 1)) {
      return false;
    }
    known = {data, size_bytes};
    return true;
  }

 private:
  static constexpr int kIndexBits = 10;
  struct Range {
    const std::byte* data;
    size_t size_bytes;
  };
  std::array<Range, 1 << kIndexBits> known_{};
};

// The driver does not know a graph's own allocation before the graph is launched.
bool may_belong_to_graph(const Gpu& gpu, const std::byte* data) {
  return vendor::gpu_holding(data).value_or(gpu.ordinal()) == gpu.ordinal() &&
         !cpu_can_read(data).value_or(false);
}

// Memory of the task's own that can hold its sums before they are stored, if there is any.
std::byte* spare_output(const Task& task) {
  const Norm& norm = task.ends.norm;
  if (task.call.collective != Collective::kAllReduce) return nullptr;
  if (task.out.data != norm.residual) return task.out.data;
  return norm.is_fp8 ? nullptr : norm.out;
}

class GpuRankExecutor final : public RankExecutor {
 public:
  GpuRankExecutor(std::shared_ptr<Gpu> gpu, GroupView group, StreamOrder order)
      : gpu_(std::move(gpu)),
        group_(std::move(group)),
        rank_(group_.control->rank()),
        order_(std::move(order)),
        args_(group_arguments(group_.plan, group_.staging)) {}

  Result<> start() {
    const ControlBlock& control = *group_.control;
    // The control block owns the page, and outlives this executor.
    const Mapping page(Mapping(), reinterpret_cast<std::byte*>(&control.page()));
    page_ = QR_TRY(gpu_->pin(page, group_page_bytes(control.world())));
    args_.page = reinterpret_cast<GroupPage*>(page_.get());
    args_.ranks = rank_;
    args_.ticks_per_us = gpu_->ticks_per_us();
    drain_token_ = QR_TRY(gpu_->allocate_private(1));
    if (group_.plan.executor == Executor::kInline) return make_local_state();
    state_ = QR_TRY(gpu_->allocate_private(sizeof(RankPage::done)));
    return Ok{};
  }

  Result<> check(std::span<const Region> regions, void* handle) override {
    auto* const stream = static_cast<Stream>(handle);
    const auto scope = gpu_->make_current();
    QR_TRY(gpu_->check_stream(stream));
    for (const auto& [role, data, size_bytes] : regions) {
      if (ranges_.is_on(*gpu_, data, size_bytes)) continue;
      if (QR_TRY(capture_id(stream)) != 0 && may_belong_to_graph(*gpu_, data)) continue;
      return error(Status::kInvalidArgument,
                   "the {} ({} bytes at {}) is not memory that this communicator's GPU can "
                   "reach; for host memory, join with the cpu back end",
                   role, size_bytes, fmt::ptr(data));
    }
    if (group_.plan.executor == Executor::kInline) return Ok{};
    if (QR_TRY(capture_id(stream)) == 0) return Ok{};
    return error(Status::kUnsupported,
                 "the daemon executor cannot be captured in a graph; use the inline executor, "
                 "under MPS if ranks share a GPU");
  }

  Result<> run(const Task& task, void* stream) override {
    set_call(args_, task.call, task.route);
    set_deadline();
    std::ranges::copy(sign(task.call), args_.handshake);
    args_.handshake[kInOffsetWord] = task.in.offset;
    args_.handshake[kOutOffsetWord] = task.out.offset;
    args_.ends = task.ends;
    std::ranges::copy(task.in.extents, args_.in_extents);
    std::ranges::copy(task.out.extents, args_.out_extents);
    if (task.route.protocol == Protocol::kZeroCopy) {
      for (uint32_t rank = 0; rank < group_.plan.world; ++rank) {
        args_.in[rank] = task.in.parts[rank].get();
        args_.out[rank] = task.out.parts[rank].get();
      }
    } else {
      args_.in[rank_] = task.in.data;
      args_.out[rank_] = task.out.data;
    }
    return in_order(stream, [&](Stream on) { return launch(task, on); });
  }

  Result<> hand_off(const Task& task, const HandOff& piece, void* stream) override {
    const uint64_t bound_ticks = ticks_of(group_.control->timeout() + kLongestSuspension);
    return in_order(stream, [&](Stream on) -> Result<> {
      const LocalSteps local(*gpu_, on);
      if (piece.in != nullptr) QR_TRY(local.load(task, piece));
      QR_TRY(vendor::signal_and_wait(on, {args_.page, rank_, piece.ticket, bound_ticks}));
      RankPage& own = args_.page->rank(rank_);
      if (piece.size_bytes <= 2 * kMoveBlockBytes) return local.store(task, piece, &own.done, own);
      // Each block that read it across PCIe would add a microsecond.
      auto* const copy = reinterpret_cast<uint64_t*>(state_.get());
      QR_TRY(local.copy_word({copy, &own.done}));
      return local.store(task, piece, copy, own);
    });
  }

  Result<> run_alone(const Task& task, void* stream) override {
    return in_order(stream, [&](Stream on) { return LocalSteps(*gpu_, on).load_and_store(task); });
  }

  Result<> normalize(const Task& task, void* stream) override {
    return in_order(stream,
                    [&](Stream on) { return LocalSteps(*gpu_, on).normalize(task, nullptr); });
  }

  Result<> permute(const Permutation& permutation, void* stream) override {
    return in_order(stream, [&](Stream on) { return LocalSteps(*gpu_, on).permute(permutation); });
  }

  void poison(const Task& task, void* stream) override {
    // The caller is told of the group's failure, which matters more than one here.
    (void)in_order(stream, [&](Stream on) { return LocalSteps(*gpu_, on).poison(task); });
  }

  Result<bool> is_idle(void* stream) override {
    const auto scope = gpu_->make_current();
    const auto code = QR_GPU(StreamQuery)(static_cast<Stream>(stream));
    if (code != QR_GPU(ErrorNotReady)) {
      QR_TRY(gpu::check(code, "finish its work"));
      return true;
    }
    (void)QR_GPU(GetLastError)();
    return false;
  }

  Result<> join_streams(std::span<void* const> streams) override {
    const auto scope = gpu_->make_current();
    for (void* const stream : streams) QR_TRY(gpu_->check_stream(static_cast<Stream>(stream)));
    return order_.join(streams);
  }

  // Graph replays are on streams that we never see, so this takes the whole device. Freeing memory
  // waits for that too, and unlike a device synchronization it invalidates no other thread's
  // capture.
  Result<> drain() override {
    if (!gpu_->check_alive()) return Ok{};
    const auto scope = gpu_->make_current();
    QR_TRY(order_.await_last_call());
    drain_token_.reset();
    drain_token_ = QR_TRY(gpu_->allocate_private(1));
    return Ok{};
  }

 private:
  uint64_t ticks_of(std::chrono::microseconds time) const {
    return time.count() * uint64_t{args_.ticks_per_us};
  }

  void set_deadline() {
    const std::chrono::milliseconds timeout = group_.control->timeout();
    args_.timeout_ticks = ticks_of(timeout);
    // A stall's first reading of the awake time comes late, and its last may be a period old.
    args_.least_awake_ms = std::max<int64_t>(0, (timeout - awake_period(timeout) - kNap).count());
  }

  template <class Queue>
  Result<> in_order(void* handle, Queue queue) {
    auto* const stream = static_cast<Stream>(handle);
    const auto scope = gpu_->make_current();
    QR_TRY(order_.before_call(stream));
    QR_TRY(queue(stream));
    return order_.after_call(stream);
  }

  // Where a fused step has no short kernel, one of its own beside the plain collective is faster
  // than the general kernel. Each rank may choose for itself, since the wire is the same.
  Result<> launch(const Task& task, Stream stream) {
    const LocalSteps local(*gpu_, stream);
    const auto kernel = [&](Fusion fusion) { return kernel_for(args_, task.call.codec, fusion); };
    const auto run = [&](Fusion fusion) {
      return gpu_->launch(kernel(fusion), task.call.codec, args_, 1, stream);
    };
    const bool has_norm = task.ends.norm.residual != nullptr;
    std::byte* const spare = spare_output(task);
    if (task.call.slabs != 0) {
      const bool fits =
          task.route.protocol != Protocol::kLl || task.route.tile_bytes <= kSmallTileBytes;
      if (!has_norm && fits && has_aligned_slabs(task) && kernel(Fusion::kSlabs) != nullptr) {
        return run(Fusion::kSlabs);
      }
      if (spare != nullptr) {
        QR_TRY(local.sum_slabs(task, spare));
        args_.in[rank_] = spare;
        args_.ends.slabs = {};
      }
    }
    const bool has_slabs = args_.ends.slabs.count != 0;
    if (!has_norm) return run(has_slabs ? Fusion::kAny : Fusion::kNone);
    if (!has_slabs && task.route.suits_norm && has_aligned_norm(task) &&
        kernel(Fusion::kNorm) != nullptr) {
      return run(Fusion::kNorm);
    }
    if (spare != nullptr) {
      args_.out[rank_] = spare;
      args_.ends.norm = {};
    }
    QR_TRY(run(spare != nullptr ? Fusion::kNone : Fusion::kAny));
    return local.normalize(task, spare);
  }

  Result<> make_local_state() {
    const uint64_t first = group_.plan.first_counter;
    const std::vector<Counters> counters(group_.plan.tuning.blocks, {0, first, first, 0, 0});
    const size_t counter_bytes = std::span(counters).size_bytes();
    const size_t inboxes = round_up(sizeof(LocalState) + counter_bytes, alignof(LocalState));
    const size_t near = inboxes + sizeof(uint64_t) * kNormLlChunks * kNormRowChunks;
    state_ = QR_TRY(gpu_->allocate_private(near + args_.layout.near_bytes));
    args_.state = reinterpret_cast<LocalState*>(state_.get());
    args_.chunk_inboxes = reinterpret_cast<uint64_t*>(state_.get() + inboxes);
    args_.near[rank_] = state_.get() + near;
    QR_TRY(gpu::check(QR_GPU(MemsetAsync)(args_.state, 0, near, gpu_->stream()), "clear memory"));
    QR_TRY(gpu::check(QR_GPU(MemcpyAsync)(args_.state + 1, counters.data(), counter_bytes,
                                          QR_GPU(MemcpyHostToDevice), gpu_->stream()),
                      "set the counters"));
    return gpu_->synchronize();
  }

  const std::shared_ptr<Gpu> gpu_;
  const GroupView group_;
  const int rank_;
  StreamOrder order_;
  KernelArgs args_;
  Mapping page_;
  Mapping state_;  // inline: the LocalState and other private memory; daemon: a copy of `done`
  Mapping drain_token_;
  RangeCheck ranges_;
};

}  // namespace

Result<std::unique_ptr<RankExecutor>> make_rank_executor(std::shared_ptr<Gpu> gpu,
                                                         GroupView group) {
  const auto scope = gpu->make_current();
  StreamOrder order = QR_TRY(StreamOrder::create(*gpu, group.orders_graphs));
  auto executor =
      std::make_unique<GpuRankExecutor>(std::move(gpu), std::move(group), std::move(order));
  QR_TRY(executor->start());
  return {std::move(executor)};
}

}  // namespace qr::gpu
