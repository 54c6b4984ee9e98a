#include "daemon/planner.h"

#include <algorithm>

#include "proto/error.h"
#include "proto/names.h"
#include "proto/staging.h"
#include "proto/text_field.h"

namespace qr::daemon {
namespace {

// A hand-off costs context switches, so a GPU's pieces are large. The CPU's stay in cache.
constexpr uint64_t kGpuBounceBytes = 32 * kMiB;
constexpr uint64_t kCpuBounceBytes = kMiB;

auto describe(const Wishes& wishes) {
  return std::array{
      fmt::format("the {} back end", name(wishes.backend)),
      fmt::format("executor {}", name(wishes.executor)),
      fmt::format("link {}", name(wishes.link)),
      fmt::format("algorithm {}", name(wishes.algorithm)),
      fmt::format("codec {}", name(wishes.codec)),
      fmt::format("max_blocks {}", wishes.max_blocks),
  };
}

Result<Wishes> common_wishes(std::span<const Join> joins) {
  const auto first = describe(joins[0].wishes);
  for (const Join& join : joins) {
    const auto other = describe(join.wishes);
    if (const auto [ours, theirs] = std::ranges::mismatch(first, other); ours != first.end()) {
      return error(Status::kMismatch, "rank 0 joined with {}, rank {} with {}", *ours, join.rank,
                   *theirs);
    }
  }
  return joins[0].wishes;
}

template <class Enum>
Result<Enum> under_policy(Enum wish, Enum fixed, const char* what) {
  if (fixed == Enum::kAuto) return wish;
  if (wish == Enum::kAuto || wish == fixed) return fixed;
  return error(Status::kDenied, "the ranks asked for {0} {1}, but the group's policy says {0} {2}",
               what, name(wish), name(fixed));
}

Result<Wishes> apply(const Policy& policy, Wishes wishes) {
  wishes.executor = QR_TRY(under_policy(wishes.executor, policy.fixed.executor, "executor"));
  wishes.link = QR_TRY(under_policy(wishes.link, policy.fixed.link, "link"));
  wishes.algorithm = QR_TRY(under_policy(wishes.algorithm, policy.fixed.algorithm, "algorithm"));
  if (policy.forbid_lossy) wishes.codec = Codec::kExact;
  const uint32_t cap = policy.fixed.max_blocks;
  if (cap != 0 && (wishes.max_blocks == 0 || wishes.max_blocks > cap)) wishes.max_blocks = cap;
  return wishes;
}

BlockBudget::Needs gpus_of(std::span<const Join> joins) {
  BlockBudget::Needs gpus;
  if (joins[0].wishes.backend == BackendKind::kCpu) return gpus;
  for (const Join& join : joins) {
    BlockBudget::Need& need = gpus[join.device.uuid];
    const uint32_t capacity = join.device.multiprocessors;
    need.capacity = need.ranks++ == 0 ? capacity : std::min(need.capacity, capacity);
  }
  return gpus;
}

// Without MPS, processes take turns on a GPU, and a spinning kernel burns its whole turn.
bool ranks_take_turns(std::span<const Join> joins, const BlockBudget::Needs& gpus) {
  return !gpus.empty() && std::ranges::any_of(joins, [&](const Join& join) {
    return gpus.at(join.device.uuid).ranks > 1 && join.device.mps == 0;
  });
}

// Sets the link, unless it is one that was asked for by name and cannot work.
Result<> choose_link(Plan& plan, Link wish, Link after_probe, const Survey& survey) {
  plan.link_is_fixed = wish != Link::kAuto ? 1 : 0;
  // The CPU has only host memory, whatever link a job's variables name for its GPU groups.
  plan.link = plan.backend == BackendKind::kCpu || wish == Link::kHost ? Link::kHost : Link::kPeer;
  if (plan.link == Link::kHost) return Ok{};
  if (!survey.hidden.empty()) {
    if (wish == Link::kPeer) return Error{Status::kUnsupported, survey.hidden};
    plan.fallback = Fallback::kHiddenGpu;
  } else if (!survey.orders_peer_writes) {
    if (wish == Link::kPeer) {
      return error(Status::kUnsupported,
                   "on these GPUs a peer's flag can overtake its data; use the host link");
    }
    plan.fallback = Fallback::kUnorderedWrites;
  } else if (wish == Link::kAuto && after_probe == Link::kHost) {
    plan.fallback = Fallback::kFailedProbe;
  }
  if (plan.fallback != Fallback::kNone) plan.link = Link::kHost;
  return Ok{};
}

uint64_t takeover_max_bytes(const Plan& plan, std::span<const Join> joins, const Survey& survey) {
  const BlockBudget::Needs gpus = gpus_of(joins);
  if (gpus.empty()) return kNoLimit;
  // A hand-off pays only where the vendor's kernels would burn their turns.
  if (plan.executor == Executor::kDaemon) return ranks_take_turns(joins, gpus) ? kNoLimit : 0;
  // What has kept us off the peer link need not keep the vendor's library off it.
  if (plan.fallback != Fallback::kNone && survey.has_peer_access) return 0;
  if (plan.tuning.blocks < 16) return 256 * kKiB;
  // Between more than two GPUs, large calls are bound by the wire, where a switch can do NCCL's
  // sums, unless a codec shortens them.
  return gpus.size() <= 2 || is_lossy(plan.codec) ? kNoLimit : 8 * kMiB;
}

// Adopts a tuning, with as many of its blocks as the limits allow.
void adopt(Plan& plan, const Tuning& tuning, uint32_t max_blocks) {
  const bool on_cpu = plan.backend == BackendKind::kCpu;
  if (on_cpu) max_blocks = 1;
  plan.tuning = tuning;
  plan.bounce_bytes = 0;
  if (plan.executor == Executor::kDaemon) {
    plan.bounce_bytes = on_cpu ? kCpuBounceBytes : kGpuBounceBytes;
  }
  uint32_t& blocks = plan.tuning.blocks;
  blocks = std::min(blocks, max_blocks != 0 ? std::min(max_blocks, kMaxBlocks) : kMaxBlocks);
  // The margin is for the driver, which allocates in units of 2 MiB.
  while (blocks > 1 && added_bytes(plan) > kMaxStagingBytes - 2 * kMiB) --blocks;
}

}  // namespace

Survey Survey::of(std::span<const Join> joins, const Result<std::vector<GpuDescription>>& seen) {
  if (!seen) return {"in the daemon: " + seen.error().message};
  const BlockBudget::Needs used = gpus_of(joins);
  Survey survey;
  for (const auto& [uuid, need] : used) {
    const auto is_it = [wanted = uuid](const GpuDescription& gpu) {
      return gpu.info.uuid == wanted;
    };
    // Some ROCm releases give all partitions of a GPU one UUID and one PCI address.
    if (const auto matches = std::ranges::count_if(*seen, is_it); matches != 1) {
      return {fmt::format("the daemon sees {} GPUs with the UUID {}; check its *_VISIBLE_DEVICES",
                          matches, to_string(uuid))};
    }
    const GpuDescription& gpu = *std::ranges::find_if(*seen, is_it);
    for (const auto& [peer, unused] : used) {
      if (peer == uuid) continue;
      survey.has_peer_access &= std::ranges::count(gpu.peers, peer) != 0;
      survey.orders_peer_writes &= gpu.orders_peer_writes;
    }
  }
  return survey;
}

Tuning Planner::tuning_for(const Plan& plan, std::span<const Join> joins,
                           const Policy& policy) const {
  if (policy.tuning) return *policy.tuning;
  Setting setting{
      plan.backend, read_text(joins[0].device.model), plan.executor, plan.link, plan.world, 0};
  uint32_t resident_blocks = UINT32_MAX;
  for (const auto& [gpu, need] : gpus_of(joins)) {
    setting.ranks_per_gpu = std::max(setting.ranks_per_gpu, need.ranks);
  }
  for (const Join& join : joins)
    resident_blocks = std::min(resident_blocks, join.device.resident_blocks);
  const std::scoped_lock lock(measured_mutex_);
  const auto found = measured_.find(setting);
  return found != measured_.end() ? found->second : default_tuning(setting, resident_blocks);
}

Result<Plan> Planner::settle(std::span<const Join> joins, const Policy& policy, Link link,
                             const std::shared_ptr<Board>& group, const Survey& survey) {
  Plan plan = QR_TRY(draft(joins, policy, link, group, survey));
  plan.takeover_max_bytes = takeover_max_bytes(plan, joins, survey);
  return plan;
}

void Planner::adopt_measurements(TuningTable measured) {
  const std::scoped_lock lock(measured_mutex_);
  measured_ = std::move(measured);
}

Result<Plan> Planner::draft(std::span<const Join> joins, const Policy& policy, Link link,
                            const std::shared_ptr<Board>& group, const Survey& survey) {
  const Wishes asked = QR_TRY(common_wishes(joins));
  const Wishes wishes = QR_TRY(apply(policy, asked));
  const BlockBudget::Needs gpus = gpus_of(joins);

  Plan plan{};
  plan.world = static_cast<uint32_t>(joins.size());
  plan.backend = wishes.backend;
  plan.algorithm = wishes.algorithm;
  plan.codec = wishes.codec;
  plan.lossy_forbidden = policy.forbid_lossy ? 1 : 0;
  plan.first_counter = first_counter_;
  QR_TRY(choose_link(plan, wishes.link, link, survey));
  const bool must_be_inline = wishes.executor == Executor::kInline || !survey.hidden.empty();
  if (wishes.executor == Executor::kDaemon && must_be_inline) {
    return Error{Status::kUnsupported, survey.hidden};
  }
  const bool by_daemon = wishes.executor == Executor::kDaemon || ranks_take_turns(joins, gpus);
  plan.executor = by_daemon && !must_be_inline ? Executor::kDaemon : Executor::kInline;

  adopt(plan, tuning_for(plan, joins, policy), wishes.max_blocks);
  if (plan.executor == Executor::kDaemon || gpus.empty()) return plan;
  plan.multiprocessors = budget_.grant(group, gpus, plan.tuning.blocks);
  for (const Join& join : joins) {
    const uint32_t packed = join.device.resident_blocks / std::max(join.device.multiprocessors, 1U);
    plan.tuning.blocks = std::min(plan.tuning.blocks, plan.multiprocessors * packed);
  }
  if (plan.tuning.blocks > 0) return plan;
  if (must_be_inline) {
    return error(Status::kOutOfMemory,
                 "other inline groups hold all of this GPU's thread blocks; leave one, give them a "
                 "lower QREDUCE_MAX_BLOCKS, or use the daemon executor");
  }
  // The daemon's kernels never wait, so they need no share of the budget.
  plan.executor = Executor::kDaemon;
  plan.fallback = Fallback::kNoBlocks;
  adopt(plan, tuning_for(plan, joins, policy), wishes.max_blocks);
  return plan;
}

}  // namespace qr::daemon
