#include "daemon/planning/planner.h"

#include <algorithm>

#include "daemon/planning/link_choice.h"
#include "proto/base/error.h"
#include "proto/base/text_field.h"
#include "proto/shared/staging.h"
#include "proto/wire/names.h"

namespace qr::daemon {
namespace {

// Handing a piece to the daemon costs context switches, so GPU pieces are large. CPU pieces are
// small enough to stay in cache.
constexpr uint64_t kGpuBounceBytes = 32 * kMiB;
constexpr uint64_t kCpuBounceBytes = kMiB;

auto describe(const Join& join) {
  const GroupOptions& options = join.options;
  return std::array{
      fmt::format("the {} back end", name(options.backend)),
      fmt::format("executor {}", name(options.executor)),
      fmt::format("link {}", name(options.link)),
      fmt::format("algorithm {}", name(options.algorithm)),
      fmt::format("codec {}", name(options.codec)),
      fmt::format("max_blocks {}", options.max_blocks),
      join.forced_codec_from != 0 ? fmt::format("codec_min_bytes {}", join.forced_codec_from - 1)
                                  : "no codec_min_bytes",
  };
}

Result<GroupOptions> common_options(std::span<const Join> joins) {
  const auto first = describe(joins[0]);
  for (const Join& join : joins) {
    const auto other = describe(join);
    if (const auto [ours, theirs] = std::ranges::mismatch(first, other); ours != first.end()) {
      return error(Status::kMismatch, "rank 0 joined with {}, rank {} with {}", *ours, join.rank,
                   *theirs);
    }
  }
  return joins[0].options;
}

// The newest version of the wire formats that the daemon and all of these ranks speak.
Result<uint16_t> common_version(std::span<const Join> joins) {
  const Join& oldest =
      *std::ranges::min_element(joins, {}, [](const Join& join) { return join.preamble.newest; });
  const uint16_t version = std::min(oldest.preamble.newest, kNewestVersion);
  for (const Join& join : joins) {
    if (join.preamble.oldest <= version) continue;
    return error(Status::kVersionMismatch,
                 "rank {}'s library speaks protocol version {}, and rank {}'s needs {}; give all "
                 "ranks of a group the same release",
                 oldest.rank, version, join.rank, join.preamble.oldest);
  }
  return version;
}

template <class Enum>
Result<Enum> under_policy(Enum asked, Enum fixed, const char* what) {
  if (fixed == Enum::kAuto) return asked;
  if (asked == Enum::kAuto || asked == fixed) return fixed;
  return error(Status::kDenied, "the ranks asked for {0} {1}, but the group's policy says {0} {2}",
               what, name(asked), name(fixed));
}

Result<GroupOptions> apply(const Policy& policy, GroupOptions options) {
  options.executor = QR_TRY(under_policy(options.executor, policy.fixed.executor, "executor"));
  options.link = QR_TRY(under_policy(options.link, policy.fixed.link, "link"));
  options.algorithm = QR_TRY(under_policy(options.algorithm, policy.fixed.algorithm, "algorithm"));
  if (policy.forbid_lossy) options.codec = Codec::kExact;
  const uint32_t cap = policy.fixed.max_blocks;
  if (cap != 0 && (options.max_blocks == 0 || options.max_blocks > cap)) options.max_blocks = cap;
  return options;
}

BlockBudget::Needs gpus_of(std::span<const Join> joins) {
  BlockBudget::Needs gpus;
  if (joins[0].options.backend == BackendKind::kCpu) return gpus;
  for (const Join& join : joins) {
    BlockBudget::Need& need = gpus[join.device.uuid];
    const uint32_t capacity = join.device.multiprocessors;
    need.capacity = need.ranks++ == 0 ? capacity : std::min(need.capacity, capacity);
  }
  return gpus;
}

// Whether ranks share a GPU without MPS. The GPU then time-slices them, and a spinning kernel
// wastes its whole slice.
bool ranks_take_turns(std::span<const Join> joins) {
  const BlockBudget::Needs gpus = gpus_of(joins);
  return !gpus.empty() && std::ranges::any_of(joins, [&](const Join& join) {
    return gpus.at(join.device.uuid).ranks > 1 && join.device.mps == 0;
  });
}

uint64_t takeover_limit(const Plan& plan, std::span<const Join> joins, const Survey& survey) {
  if (plan.backend == BackendKind::kCpu) return kNoLimit;
  // The daemon executor beats NCCL only where NCCL's kernels would spin away their GPU time slices.
  if (plan.executor == Executor::kDaemon) return plan.ranks_take_turns != 0 ? kNoLimit : 0;
  return takeover_max_bytes(plan, survey, gpus_of(joins).size());
}

uint32_t threads_of(const Plan& plan, std::span<const Join> joins) {
  uint32_t threads = plan.executor == Executor::kInline && plan.version > 1 ? kMaxThreads : 1;
  for (const Join& join : joins) threads = std::min<uint32_t>(threads, join.options.threads);
  return std::max(threads, 1U);
}

Setting setting_of(const Plan& plan, std::span<const Join> joins) {
  Setting setting{
      plan.backend, read_text(joins[0].device.model), plan.executor, plan.link.kind, plan.world, 0};
  for (const auto& [gpu, need] : gpus_of(joins))
    setting.ranks_per_gpu = std::max(setting.ranks_per_gpu, need.ranks);
  return setting;
}

// How many blocks every one of these GPUs can launch as one.
uint32_t packed_blocks(std::span<const Join> joins) {
  uint32_t packed = kMaxBlocks;
  for (const Join& join : joins)
    packed =
        std::min(packed, join.device.resident_blocks / std::max(join.device.multiprocessors, 1U));
  return std::max(packed, 1U);
}

Tuning built_in_tuning(const Plan& plan, std::span<const Join> joins) {
  uint32_t resident_blocks = UINT32_MAX;
  for (const Join& join : joins)
    resident_blocks = std::min(resident_blocks, join.device.resident_blocks);
  return default_tuning(setting_of(plan, joins), resident_blocks, plan.link.has_pcie_peers());
}

// Adopts a tuning, with as many of its blocks as the limits allow.
void adopt(Plan& plan, const Tuning& tuning, uint32_t max_blocks) {
  const bool on_cpu = plan.backend == BackendKind::kCpu;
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

std::optional<Tuning> Planner::given_tuning(const Setting& setting, const Policy& policy) const {
  if (policy.tuning) return policy.tuning;
  const std::scoped_lock lock(measured_mutex_);
  const auto found = measured_.find(setting);
  return found != measured_.end() ? std::optional(found->second) : std::nullopt;
}

Tuning Planner::tuning_for(const Plan& plan, std::span<const Join> joins,
                           const Policy& policy) const {
  return given_tuning(setting_of(plan, joins), policy).value_or(built_in_tuning(plan, joins));
}

// Other groups do not matter here, since a kernel that finds no room parks its blocks.
void Planner::size_grid(Plan& plan, std::span<const Join> joins, const Policy& policy,
                        uint32_t max_blocks) const {
  uint32_t most = max_blocks != 0 ? std::min(max_blocks, kMaxBlocks) : kMaxBlocks;
  for (const auto& [gpu, need] : gpus_of(joins)) {
    // The few that stay free let a late rank's compute go on while its peers wait.
    most = std::min(most, std::max((need.capacity - need.capacity / 32) / need.ranks, 1U));
  }
  const uint32_t packed = packed_blocks(joins);
  const Setting setting = setting_of(plan, joins);
  const std::optional<Tuning> given = given_tuning(setting, policy);
  adopt(plan, given.value_or(built_in_tuning(plan, joins)), most * packed);
  if (!given) plan.tuning.share_bytes = default_share_bytes(setting, plan);
  plan.multiprocessors = ceil_div(plan.tuning.blocks, packed);
}

// A tuning that was measured or given is trusted, unless the group has fewer blocks than it has.
uint64_t Planner::codec_min_bytes(const Plan& plan, std::span<const Join> joins,
                                  const Policy& policy) const {
  if (joins[0].forced_codec_from != 0) return std::min(joins[0].forced_codec_from - 1, kNoLimit);
  const Setting setting = setting_of(plan, joins);
  const std::optional<Tuning> given = given_tuning(setting, policy);
  const bool is_trusted =
      plan.backend == BackendKind::kCpu || (given && given->blocks <= plan.tuning.blocks);
  return is_trusted || codec_outruns_link(setting, plan) ? plan.tuning.codec_min_bytes : kNoLimit;
}

Result<Plan> Planner::settle(std::span<const Join> joins, const Policy& policy, LinkKind link,
                             const std::shared_ptr<ControlBlock>& group, const Survey& survey) {
  Plan plan = QR_TRY(draft(joins, policy, link, group, survey));
  plan.tuning.codec_min_bytes = codec_min_bytes(plan, joins, policy);
  plan.takeover_max_bytes = takeover_limit(plan, joins, survey);
  return plan;
}

void Planner::adopt_measurements(TuningTable measured) {
  const std::scoped_lock lock(measured_mutex_);
  measured_ = std::move(measured);
}

Result<Plan> Planner::draft(std::span<const Join> joins, const Policy& policy, LinkKind link,
                            const std::shared_ptr<ControlBlock>& group, const Survey& survey) {
  const uint16_t version = QR_TRY(common_version(joins));
  if (version == 1 && !survey.hidden.empty()) {
    return error(Status::kVersionMismatch, "{}; such a group needs a newer library", survey.hidden);
  }
  const GroupOptions asked = QR_TRY(common_options(joins));
  const GroupOptions options = QR_TRY(apply(policy, asked));

  Plan plan{};
  plan.world = static_cast<uint32_t>(joins.size());
  plan.version = version;
  plan.backend = options.backend;
  plan.algorithm = options.algorithm;
  plan.codec = options.codec;
  plan.lossy_forbidden = policy.forbid_lossy ? 1 : 0;
  plan.first_counter = first_counter_;
  QR_TRY(choose_link(plan, options.link, link, survey));
  const bool must_be_inline = options.executor == Executor::kInline || !survey.hidden.empty();
  if (options.executor == Executor::kDaemon && must_be_inline) {
    return Error{Status::kUnsupported, survey.hidden};
  }
  plan.ranks_take_turns = ranks_take_turns(joins) ? 1 : 0;
  const bool by_daemon = options.executor == Executor::kDaemon || plan.ranks_take_turns != 0;
  plan.executor = by_daemon && !must_be_inline ? Executor::kDaemon : Executor::kInline;

  if (plan.backend == BackendKind::kCpu) {
    Tuning tuning = tuning_for(plan, joins, policy);
    tuning.blocks = threads_of(plan, joins);
    tuning.direct_blocks = std::max(tuning.direct_blocks, tuning.blocks);
    adopt(plan, tuning, policy.fixed.max_blocks);
    if (plan.executor == Executor::kInline) plan.sockets = survey.sockets;
    return plan;
  }
  if (plan.executor == Executor::kInline && can_park(plan)) {
    size_grid(plan, joins, policy, options.max_blocks);
    return plan;
  }
  adopt(plan, tuning_for(plan, joins, policy), options.max_blocks);
  if (plan.executor == Executor::kDaemon) return plan;
  plan.multiprocessors = budget_.grant(group, gpus_of(joins), plan.tuning.blocks);
  plan.tuning.blocks = std::min(plan.tuning.blocks, plan.multiprocessors * packed_blocks(joins));
  if (plan.tuning.blocks > 0) return plan;
  if (must_be_inline) {
    return error(Status::kOutOfMemory,
                 "other inline groups hold all of this GPU's thread blocks; leave one, give them a "
                 "lower QREDUCE_MAX_BLOCKS, or use the daemon executor");
  }
  // The daemon's kernels never wait, so they need no share of the budget.
  plan.executor = Executor::kDaemon;
  plan.fallback = Fallback::kNoBlocks;
  adopt(plan, tuning_for(plan, joins, policy), options.max_blocks);
  return plan;
}

}  // namespace qr::daemon
