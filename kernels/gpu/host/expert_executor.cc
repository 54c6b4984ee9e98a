#include "kernels/gpu/host/expert_executor.h"

#include <algorithm>

#include "kernels/codec/numbers.h"
#include "kernels/gpu/experts/expert_args.h"
#include "kernels/gpu/host/arguments.h"
#include "kernels/gpu/host/local_steps.h"

namespace qr::gpu {
namespace {

class GpuExpertExecutor final : public ExpertExecutor {
 public:
  GpuExpertExecutor(const Gpu& gpu, const JoinedGroup& group, const GroupView& view,
                    const ExpertShape& shape, std::vector<Mapping> inboxes, Mapping state)
      : gpu_(gpu),
        control_(*group.control),
        inboxes_(std::move(inboxes)),
        state_(std::move(state)),
        args_{reinterpret_cast<ExpertState*>(state_.get()),
              shape,
              InboxLayout(shape),
              {},
              static_cast<uint32_t>(control_.rank()),
              0,
              false,
              false,
              {},
              {},
              view} {
    std::ranges::transform(inboxes_, args_.inboxes, &Mapping::get);
  }

  Result<> run(const ExpertCall& call, Halves halves, std::span<const Mapping> rows_buffer,
               void* handle) override {
    auto* const stream = static_cast<Stream>(handle);
    const auto scope = gpu_.make_current();
    args_.call = call;
    std::ranges::transform(rows_buffer, args_.rows_buffer, &Mapping::get);
    set_deadline(args_.group, control_.timeout());
    const bool sends = halves != Halves::kReceive;
    const bool receives = halves != Halves::kSend;
    if (sends) QR_TRY(send(stream));
    QR_TRY(shake_hands(sends, receives, stream));
    if (receives) QR_TRY(call.dispatches() ? spread(stream) : sum(stream));
    if (!receives || call.signature.rows == BufferId::kNone) return Ok{};
    args_.call.signature.step = ExpertStep::kRelease;
    return shake_hands(true, true, stream);
  }

  Result<> poison(const ExpertCall& call, void* handle) override {
    auto* const stream = static_cast<Stream>(handle);
    const auto scope = gpu_.make_current();
    const ExpertShape& shape = args_.shape;
    if (call.dispatches()) {
      return check(
          QR_GPU(MemsetAsync)(call.counts, 0, shape.local_experts * sizeof(uint32_t), stream),
          "clear memory");
    }
    return LocalSteps(gpu_, stream)
        .move({call.values, nullptr, uint64_t{call.tokens} * shape.row_bytes(),
               nan_pattern(shape.dtype)});
  }

 private:
  const ExpertKernels& kernels() const {
    const ExpertSignature& signature = args_.call.signature;
    return expert_kernels()[static_cast<size_t>(signature.is_fp8 ? Codec::kAuto : signature.codec)];
  }

  uint32_t parts(bool is_in_runs) const {
    return is_in_runs ? ceil_div(args_.shape.hidden, kCodecRowValues)
                      : ceil_div(args_.shape.row_bytes(), kExactPartBytes);
  }
  bool is_coded() const { return is_lossy(args_.call.signature.codec); }

  // Only the device knows how many rows come from the peers. The guess is that they have as many
  // tokens as this rank, and that a block for each multiprocessor costs little if they have none.
  uint64_t guessed(uint64_t rows, uint64_t most_rows) const {
    const uint64_t least = ceil_div(gpu_.info().multiprocessors, args_.parts);
    return std::min(std::max(rows, least), most_rows);
  }

  Result<> send(Stream stream) {
    const ExpertCall& call = args_.call;
    args_.parts = parts(is_coded() || call.signature.is_fp8);
    if (call.dispatches()) return launch(kernels().send, call.tokens, 1, stream);
    // Rows that are read in place send only their numbers.
    if (call.signature.rows != BufferId::kNone) args_.parts = 1;
    return launch(kernels().send,
                  guessed(uint64_t{call.tokens} * args_.shape.top_k, args_.shape.most_origins()), 0,
                  stream);
  }

  Result<> shake_hands(bool signals, bool waits, Stream stream) {
    args_.signals = signals;
    args_.waits = waits;
    return gpu_.launch_blocks(expert_handshake_address(), &args_, 1, 1, stream);
  }

  Result<> spread(Stream stream) {
    const ExpertShape& shape = args_.shape;
    args_.parts =
        args_.call.signature.is_fp8 ? ceil_div(shape.hidden, kExactPartBytes) : parts(is_coded());
    return launch(kernels().spread,
                  guessed(uint64_t{args_.call.tokens} * shape.world,
                          uint64_t{shape.max_tokens} * shape.world),
                  0, stream);
  }

  Result<> sum(Stream stream) {
    const uint32_t row_bytes = args_.shape.row_bytes();
    if (!is_coded() && uint64_t{args_.call.tokens} * row_bytes <= 2 * kMiB) {
      args_.parts = ceil_div(row_bytes, kShortSumPartBytes);
      return launch(expert_short_sum_address(), args_.call.tokens, 0, stream);
    }
    args_.parts = parts(is_coded());
    return launch(kernels().sum, args_.call.tokens, 0, stream);
  }

  // A block for each part while they are few, and then a team for each, up to a full GPU.
  Result<> launch(const void* kernel, uint64_t rows, uint32_t more_blocks, Stream stream) {
    const uint64_t multiprocessors = gpu_.info().multiprocessors;
    const uint64_t parts = rows * args_.parts;
    const uint64_t blocks =
        std::clamp<uint64_t>(ceil_div<uint64_t>(parts, kThreads / kTeamThreads),
                             std::min(parts, multiprocessors), 8 * multiprocessors);
    if (blocks + more_blocks == 0) return Ok{};
    return gpu_.launch_blocks(kernel, &args_, blocks + more_blocks, UINT32_MAX, stream);
  }

  const Gpu& gpu_;
  const ControlBlock& control_;
  const std::vector<Mapping> inboxes_;
  const Mapping state_;
  ExpertArgs args_;
};

}  // namespace

Result<std::unique_ptr<ExpertExecutor>> make_expert_executor(const Gpu& gpu,
                                                             const JoinedGroup& group,
                                                             const GroupView& view,
                                                             const ExpertShape& shape,
                                                             std::vector<Mapping> inboxes) {
  const auto scope = gpu.make_current();
  Mapping state = QR_TRY(gpu.allocate_zeroed(sizeof(ExpertState)));
  return {std::make_unique<GpuExpertExecutor>(gpu, group, view, shape, std::move(inboxes),
                                              std::move(state))};
}

}  // namespace qr::gpu
