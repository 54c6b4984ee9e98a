// Makes every decision about a call, once. The executors only read the result.
#pragma once

#include <optional>

#include "kernels/select/kernel_table.h"
#include "kernels/select/task.h"

namespace qr {

// Sums split-K slabs, without peers.
struct SlabPhase {
  Task task;
  bool is_aligned;  // and without a norm, so that the specialized kernel can do it
};

struct NormPhase {
  // The sums, if the phase must also add the residual. Null if the call's output has it already.
  const std::byte* sums;
};

// Who runs the exchange.
enum class Dispatch : uint8_t {
  kInline,
  kDaemon,  // on the call's group buffers
  kBounce,  // the daemon, on pieces that the rank copies through the bounce buffer
};

struct ResolvedCall {
  const Task& task;  // as the caller gave it
  Signature signature;
  Dispatch dispatch;
  Route route;      // for the inline executor; the daemon routes the pieces that it is sent
  KernelId kernel;  // of the exchange, for the inline executor on a GPU
  // On the CPU: replaces `route` if every rank's memory turns out to be in its host heap.
  const Route* heap_route;

  // The phases, in order.
  std::optional<SlabPhase> slab_sum;
  std::optional<Task> exchange;
  std::optional<NormPhase> norm;
};

// What CPU ranks compare in their handshakes. Never 0.
uint64_t digest_of(const ResolvedCall& resolved);

// A CPU call under LL, apart from its addresses: the handshake carries the whole input.
struct ShortCall {
  Call call;
  const Combiner* combiner;
  uint64_t digest;
  uint64_t in_bytes;
  Extent own;  // this rank's share of each rank's input
};

ShortCall short_call(const ResolvedCall& resolved, int rank, uint32_t world);

class Resolver {
 public:
  explicit Resolver(const Plan& plan) : plan_(plan) {}

  // The task must be valid, and outlive the result.
  ResolvedCall resolve(const Task& task);

 private:
  // What follows from a call's signature alone.
  struct Candidates {
    Route route{};
    std::optional<Route> heap_route{};
    KernelId plain{};
    KernelId general{};
    KernelId refined{};  // of a lossy call, with any fusion
    std::optional<KernelId> streamed{};
    std::optional<KernelId> with_slabs{};
    std::optional<KernelId> with_norm{};
  };

  // What the exchange's kernel leaves to other phases, and through which memory.
  struct Split {
    KernelId kernel{};
    std::byte* summed_slabs = nullptr;  // if an earlier phase sums the slabs
    std::byte* sums = nullptr;          // if a later phase adds the residual
    bool fuses_norm = false;
  };

  Candidates candidates_for(const Call& call) const;
  Split split(const Task& task) const;

  const Plan& plan_;
  // A cache of one call, since routing costs as much as a small all-reduce on the CPU.
  std::optional<Signature> signature_;
  Candidates candidates_;
};

}  // namespace qr
