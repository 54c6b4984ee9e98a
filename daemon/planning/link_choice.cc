#include "daemon/planning/link_choice.h"

#include <fmt/ranges.h>

#include "proto/base/error.h"
#include "proto/wire/names.h"

namespace qr::daemon {
namespace {

// All-to-all peer writes are very slow through a PCIe root complex, and NCCL avoids them too.
bool crosses_root_complex(const Survey& survey) { return survey.farthest >= Path::kHostBridge; }

Fallback obstacle_to_peer_link(const Survey& survey, LinkKind after_probe) {
  if (!survey.hidden.empty()) return Fallback::kHiddenGpu;
  if (!survey.orders_peer_writes) return Fallback::kUnorderedWrites;
  if (!survey.has_peer_access) return Fallback::kNoPeerAccess;
  return after_probe == LinkKind::kHost ? Fallback::kFailedProbe : Fallback::kNone;
}

std::string describe_path(const Survey& survey) {
  switch (survey.farthest) {
    case Path::kSelf:
      return "all ranks are on one GPU";
    case Path::kNvlink:
      return "NVLink joins all the GPUs";
    case Path::kXgmi:
      return "xGMI joins all the GPUs";
    case Path::kUnknown:
      return fmt::format("the path between the GPUs is unknown ({}), and is taken to be fast",
                         survey.why_unknown);
    case Path::kPcieSwitch:
      return "a PCIe switch joins the GPUs";
    case Path::kHostBridge:
      return "a host bridge lies between some of the GPUs";
    default:
      return "the GPUs are on different sockets";
  }
}

std::string why_link(const Plan& plan, const Survey& survey) {
  switch (plan.fallback) {
    case Fallback::kHiddenGpu:
      return "the daemon cannot use a rank's GPU: " + survey.hidden;
    case Fallback::kUnorderedWrites:
      return "on these GPUs a peer's flag can overtake its data";
    case Fallback::kNoPeerAccess:
      return "the driver gives these GPUs no peer access";
    case Fallback::kFailedProbe:
      return "a rank could not map or reach a peer's memory";
    default:
      break;
  }
  if (plan.link.kind == LinkKind::kHost) {
    if (plan.link_is_fixed != 0) return "it was asked for";
    return describe_path(survey) + ", where writes to several peers are slow";
  }
  std::string reason = describe_path(survey);
  if (plan.link_is_fixed != 0) reason = "it was asked for, and " + reason;
  if (!plan.link.has_pcie_peers()) return reason;
  return reason + (plan.link.pushes ? "; ranks push, as reads over PCIe are slow"
                                    : "; ranks pull, as their library cannot push");
}

const char* why_daemon(const Plan& plan) {
  if (plan.fallback == Fallback::kNoBlocks) return "other groups hold the GPU's thread blocks";
  return plan.ranks_take_turns != 0 ? "ranks take turns on a GPU" : "it was asked for";
}

}  // namespace

Result<> choose_link(Plan& plan, LinkKind asked, LinkKind after_probe, const Survey& survey) {
  plan.link_is_fixed = asked != LinkKind::kAuto ? 1 : 0;
  // The CPU has only host memory, whatever link a job's variables name for its GPU groups.
  bool is_peer = plan.backend != BackendKind::kCpu && asked != LinkKind::kHost;
  if (is_peer) plan.fallback = obstacle_to_peer_link(survey, after_probe);
  if (plan.fallback != Fallback::kNone && asked == LinkKind::kPeer)
    return error(Status::kUnsupported, "{}; use the host link", why_link(plan, survey));
  if (asked == LinkKind::kAuto)
    is_peer = is_peer && plan.fallback == Fallback::kNone && !crosses_root_complex(survey);
  plan.link = make_link(plan.backend, is_peer ? LinkKind::kPeer : LinkKind::kHost, survey.farthest,
                        plan.version > 1);
  return Ok{};
}

uint64_t takeover_max_bytes(const Plan& plan, const Survey& survey, size_t gpus) {
  // NCCL may use peer access even though this group is on the host link.
  const bool nccl_has_peers = survey.has_peer_access && !crosses_root_complex(survey);
  if (plan.link.kind == LinkKind::kHost && nccl_has_peers && (gpus > 1 || plan.link_is_fixed == 0))
    return 0;
  if (plan.tuning.blocks < 16) return 256 * kKiB;
  // NCCL avoids peer access across a root complex, because it is slow there.
  if (plan.link.kind == LinkKind::kPeer && crosses_root_complex(survey) && gpus > 2)
    return 256 * kKiB;
  if (may_quantize(plan)) return kNoLimit;
  // NCCL's ring moves as many bytes, so we win only while the latency of its many steps dominates.
  if (plan.link.has_pcie_peers()) return kMiB;
  // With more than two GPUs, large calls are bandwidth-bound, and NCCL can reduce in the switch.
  return gpus <= 2 ? kNoLimit : 8 * kMiB;
}

std::string explain(const Plan& plan, const Survey& survey) {
  std::vector<std::string> reasons;
  if (plan.backend != BackendKind::kCpu) {
    reasons.push_back(
        fmt::format("{} link, since {}", name(plan.link.kind), why_link(plan, survey)));
    if (plan.executor == Executor::kDaemon)
      reasons.push_back(fmt::format("daemon executor, since {}", why_daemon(plan)));
  }
  if (is_lossy(plan.codec) && !may_quantize(plan)) reasons.push_back(explain_unused_codec(plan));
  return fmt::format("{}", fmt::join(reasons, "; "));
}

}  // namespace qr::daemon
