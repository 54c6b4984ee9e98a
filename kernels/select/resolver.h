// Makes every decision about a call, once. The executors only read the result.
#pragma once

#include <optional>

#include "kernels/select/kernel_table.h"
#include "kernels/select/task.h"

namespace qr {

// The norm of a call, as a step of its own after the exchange.
struct NormStep {
  // The sums, if the step must also add the residual. Null if the call's output has it already.
  const std::byte* sums;
};

struct ResolvedCall {
  const Task& task;  // as the caller gave it
  Signature signature;
  Route route{};      // for the inline executor; the daemon routes the pieces that it is sent
  KernelId kernel{};  // of the exchange, for the inline executor on a GPU

  // The steps, in order.
  std::optional<Task> slab_sum{};  // sums split-K slabs, without peers
  std::optional<Task> exchange{};
  std::optional<NormStep> norm{};
};

class Resolver {
 public:
  explicit Resolver(const Plan& plan) : plan_(plan) {}

  // The task must be valid, and outlive the result.
  ResolvedCall resolve(const Task& task);

 private:
  KernelId fuse(ResolvedCall& resolved, Task& exchange) const;

  const Plan& plan_;
  // A cache of one call, since routing costs as much as a small all-reduce on the CPU.
  std::optional<Signature> signature_;
  Route route_{};
  KernelId plain_kernel_{};
};

}  // namespace qr
