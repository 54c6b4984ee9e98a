#include "kernels/cpu/cpu_backend.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "kernels/api/host_access.h"
#include "kernels/cpu/pipeline.h"
#include "proto/base/error.h"

namespace qr::cpu {
namespace {

Error no_gpu_memory() { return error(Status::kUnsupported, "the cpu back end has no GPU memory"); }

Error declined() { return {Status::kDeclined, "a rank declined"}; }

bool is_readable(const Region& region) {
  return region.size_bytes == 0 || cpu_can_read(region.data).value_or(true);
}

class CpuRankExecutor final : public RankExecutor {
 public:
  explicit CpuRankExecutor(GroupView group)
      : space_(group.plan, std::move(group.staging)), control_(*group.control) {}

  // A program that joined before it used its GPU has a CPU group, and finds out here. Asking costs
  // a system call, so it stops once a call has passed.
  Result<> check(std::span<const Region> regions, void*) override {
    if (has_passed_ || regions[0].size_bytes + regions[1].size_bytes == 0) return Ok{};
    has_passed_ = std::ranges::all_of(regions, is_readable);
    if (has_passed_) return Ok{};
    return error(Status::kInvalidArgument,
                 "this group is on the CPU, which cannot reach that memory; for a GPU, select it "
                 "before joining, or name its back end (QREDUCE_BACKEND)");
  }

  Result<> run(const Task& task, void*) override {
    post(task);
    if (task.call.collective == Collective::kDecline) return decline();
    const DefaultFloatMode mode;
    const Pipeline pipeline(space_, task, control_.rank(), steps_);
    if (task.route.protocol == Protocol::kZeroCopy) return run_zero_copy(task, pipeline);

    for (uint32_t step = 0; step < task.route.steps(); ++step) {
      pipeline.send(step);
      if (step >= 1) QR_TRY(await());
      if (step == 1) QR_TRY(compare_signatures());
      pipeline.receive(step);
      // The last step only reads. The next call's first step speaks for it.
      if (step + 1 < task.route.steps()) publish();
    }
    if (task.call.norm != NormOutput::kNone) cpu::normalize(task);
    return Ok{};
  }

  Result<> hand_off(const Task& task, const HandOff& piece, void*) override {
    const DefaultFloatMode mode;
    for (uint32_t share = 0; piece.in != nullptr && share < task.ends.in.shares; ++share) {
      load(task, {share, piece.position, piece.size_bytes}, piece.in + share * piece.size_bytes);
    }
    // Pairs with the executor's acquire: the input is in place before it is called ready.
    store_release(control_.own().ready, piece.ticket);
    ring_doorbell(control_.page().daemon_doorbell);
    QR_TRY(control_.await_daemon(piece.ticket, piece.call));
    for (uint32_t share = 0; piece.out != nullptr && share < task.ends.out.shares; ++share) {
      store(task, {share, piece.position, piece.size_bytes}, piece.out + share * piece.size_bytes);
    }
    return Ok{};
  }

  Result<> run_alone(const Task& task, void*) override {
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

  Result<> normalize(const Task& task, void*) override {
    const DefaultFloatMode mode;
    cpu::normalize(task);
    return Ok{};
  }

  Result<> permute(const Permutation& permutation, void*) override {
    cpu::permute(permutation);
    return Ok{};
  }

  // A CPU call returns its own failure, and has finished when it returns.
  void poison(const Task&, void*) override {}
  Result<bool> is_idle(void*) override { return true; }
  Result<> join_streams(std::span<void* const>) override { return Ok{}; }
  Result<> drain() override { return Ok{}; }

 private:
  WorkRequest& request_of(int rank) const {
    // A peer may be one call ahead, never two.
    return control_.page().rank(rank).requests[calls_ % 2];
  }

  // The first publish() of the call makes it visible.
  void post(const Task& task) {
    ++calls_;
    request_of(control_.rank()) = {sign(task.call), calls_, task.in.offset, task.out.offset,
                                   task.call.count};
  }

  void publish() {
    // Pairs with the acquire in ControlBlock::await_ranks: a step's writes come before its count.
    store_release(control_.own().steps, ++steps_);
    ring_doorbell(control_.own().doorbell);
  }

  Result<> await() { return control_.await_ranks(&RankPage::steps, steps_, calls_); }

  Result<> compare_signatures() {
    const Signature& ours = request_of(control_.rank()).signature;
    int different = -1;
    for (int peer = control_.world() - 1; peer >= 0; --peer) {
      if (request_of(peer).signature != ours) different = peer;
    }
    if (different < 0) return Ok{};
    for (int peer = 0; peer < control_.world(); ++peer) {
      if (read_signature(request_of(peer).signature).collective == Collective::kDecline) {
        return declined();
      }
    }
    return control_.raise(
        make_mismatch(calls_, control_.rank(), ours, different, request_of(different).signature));
  }

  // Every form opens with one step, so after it the ranks' counts still agree.
  Result<> decline() {
    publish();
    QR_TRY(await());
    return declined();
  }

  Result<> run_zero_copy(const Task& task, const Pipeline& pipeline) {
    publish();
    QR_TRY(await());
    QR_TRY(compare_signatures());
    std::array<const std::byte*, kMaxRanks> in;
    std::array<std::byte*, kMaxRanks> out;
    for (int rank = 0; rank < control_.world(); ++rank) {
      in[rank] = task.in.parts[rank].get() + request_of(rank).in_offset;
      out[rank] = task.out.parts[rank].get() + request_of(rank).out_offset;
    }
    // A peer that has given up may be using its buffers again. So nothing is written after that,
    // and what was read meanwhile does not count.
    QR_TRY(control_.status());
    pipeline.run_in_place(in, out);
    std::atomic_thread_fence(std::memory_order_acquire);
    QR_TRY(control_.status());
    publish();
    return await();
  }

  const Workspace space_;
  ControlBlock& control_;
  uint64_t calls_ = 0;
  uint64_t steps_ = space_.plan.first_counter;
  bool has_passed_ = false;
};

class CpuDevice final : public Device {
 public:
  const DeviceInfo& info() const override { return info_; }

  Result<> load_kernels() override { return Ok{}; }
  Result<> check_alive() const override { return Ok{}; }

  Result<Mapping> allocate(size_t) override { return no_gpu_memory(); }
  Result<Mapping> import_memory(const Fd&, const IpcHandle&, size_t) override {
    return no_gpu_memory();
  }
  Result<Mapping> pin(Mapping host, size_t) override { return host; }

  // The daemon's host memory is new, so it is zero already.
  Result<> zero(std::byte*, size_t) override { return Ok{}; }
  Result<> write_word(uint64_t* word, uint64_t value) override {
    *word = value;
    return Ok{};
  }
  Result<uint64_t> read_word(const uint64_t* word) override { return *word; }

  Result<std::unique_ptr<RankExecutor>> make_rank_executor(GroupView group) override {
    return {std::make_unique<CpuRankExecutor>(std::move(group))};
  }

 private:
  DeviceInfo info_{};
};

class CpuDaemonExecutor final : public DaemonExecutor {
 public:
  CpuDaemonExecutor(const Plan& plan, std::vector<Mapping> staging)
      : space_(plan, std::move(staging)) {}

  Result<> run(const GroupTask& all) override {
    const bool direct = all.route.protocol == Protocol::kZeroCopy;
    Task task{all.call, all.route, plain_ends(all.call, space_.plan.world), {}, {}};
    for (uint32_t step = 0; step < (direct ? 1 : all.route.steps()); ++step) {
      for (uint32_t rank = 0; rank < space_.plan.world; ++rank) {
        task.in.data = const_cast<std::byte*>(all.in[rank]);
        task.out.data = all.out[rank];
        const Pipeline pipeline(space_, task, rank, 0);
        if (direct) {
          pipeline.run_in_place(all.in, all.out);
        } else {
          pipeline.send(step);
          pipeline.receive(step);
        }
      }
    }
    return Ok{};
  }

 private:
  const Workspace space_;
};

class CpuStopwatch final : public Stopwatch {
 public:
  std::string model() const override { return ""; }

  Result<Mapping> allocate(size_t size_bytes) override {
    return QR_TRY(create_host_memory(1, size_bytes)).mapping;
  }
  Result<> write(std::byte* to, std::span<const std::byte> bytes) override {
    std::ranges::copy(bytes, to);
    return Ok{};
  }
  Result<std::vector<double>> time_us(const Work& work, bool, int runs) override {
    work(nullptr);
    std::vector<double> times(runs);
    for (double& time : times) {
      const auto start = Clock::now();
      work(nullptr);
      time = std::chrono::duration<double, std::micro>(Clock::now() - start).count();
    }
    return times;
  }
};

class CpuBackend final : public Backend {
 public:
  BackendKind kind() const override { return BackendKind::kCpu; }
  Result<std::vector<GpuDescription>> gpus() override { return std::vector<GpuDescription>{}; }
  Result<Path> path_between(int, int) override { return Path::kSelf; }
  std::optional<int> current_gpu() override { return std::nullopt; }

  std::optional<int> gpu_holding(const void*) override { return std::nullopt; }
  Result<> copy(int, void* to, const void* from, size_t size_bytes) override {
    std::memmove(to, from, size_bytes);
    return Ok{};
  }

  Result<std::unique_ptr<Device>> open(int) override { return {std::make_unique<CpuDevice>()}; }
  Result<std::unique_ptr<Stopwatch>> make_stopwatch(int) override {
    return {std::make_unique<CpuStopwatch>()};
  }

  Result<std::unique_ptr<Allocation>> allocate(const Uuid&, size_t) override {
    return no_gpu_memory();
  }
  Result<> clear(const Uuid&, std::byte*, size_t) override { return no_gpu_memory(); }
  Result<std::unique_ptr<DaemonExecutor>> make_daemon_executor(
      const Plan& plan, std::span<const Uuid>, std::vector<Mapping> staging) override {
    return {std::make_unique<CpuDaemonExecutor>(plan, std::move(staging))};
  }
};

}  // namespace

Backend& backend() {
  static CpuBackend instance;
  return instance;
}

}  // namespace qr::cpu
