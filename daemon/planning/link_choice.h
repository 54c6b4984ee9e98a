// Which link a group's topology suits, why, and where that should beat NCCL.
// docs/tuning.md has the sources of these rules.
#pragma once

#include "daemon/planning/survey.h"

namespace qr::daemon {

// Sets the link, unless it is one that was asked for by name and cannot work.
Result<> choose_link(Plan& plan, LinkKind asked, LinkKind after_probe, const Survey& survey);

constexpr bool has_pcie_peers(const Link& link) { return link.stages_on_gpus && link.crosses_pcie; }

// For the inline executor, on `gpus` GPUs.
uint64_t takeover_max_bytes(const Plan& plan, const Survey& survey, size_t gpus);

// Why the plan has its link and its executor. Empty if it had no choice of either.
std::string explain(const Plan& plan, const Survey& survey, bool ranks_take_turns);

}  // namespace qr::daemon
