#include "kernels/api/rehearsal.h"

#include "kernels/cpu/arithmetic.h"
#include "proto/shared/staging.h"

namespace qr {

Rehearsal::Rehearsal(uint32_t world, bool on_fast_link) {
  plan_.world = world;
  plan_.version = kNewestVersion;
  plan_.backend = BackendKind::kCpu;
  plan_.executor = Executor::kDaemon;
  plan_.link =
      make_link(BackendKind::kCpu, LinkKind::kHost, on_fast_link ? Path::kNvlink : Path::kSelf);
  // Routes are those of a large call, and never zero-copy.
  plan_.tuning = {0, 0, 0, kNoLimit, kNoLimit, 1, 4 * kKiB, 1};
  std::vector<Mapping> staging;
  for (uint32_t rank = 0; rank < world; ++rank) {
    const auto memory = std::make_shared<std::byte[]>(staging_bytes(plan_));
    staging.emplace_back(memory, memory.get());
  }
  executor_ = make_cpu_daemon_executor(plan_, std::move(staging));
}

Result<std::vector<float>> Rehearsal::run(const Call& call, uint32_t row_length,
                                          const std::vector<const std::byte*>& inputs) {
  const uint64_t out_bytes = call.size_bytes() * call.out_shares(plan_.world);
  std::vector<std::byte> outputs(plan_.world * out_bytes);
  GroupTask task{call, route(plan_, call, false), {}, inputs, {}, {}, row_length};
  for (uint32_t rank = 0; rank < plan_.world; ++rank)
    task.out.push_back(&outputs[rank * out_bytes]);
  QR_TRY(executor_->run(task));
  std::vector<float> values(call.message_bytes(plan_.world) / size_of(call.dtype));
  cpu::widen(call.dtype, outputs.data(), values);
  return values;
}

}  // namespace qr
