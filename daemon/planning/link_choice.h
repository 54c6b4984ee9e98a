// Chooses a group's link from its topology, explains the choice, and estimates up to which size it
// beats NCCL. docs/tuning.md has the sources of these rules.
#pragma once

#include "daemon/planning/survey.h"

namespace qr::daemon {

// Sets `plan.link`. Fails if the link was requested explicitly and cannot work.
Result<> choose_link(Plan& plan, LinkKind asked, LinkKind after_probe, const Survey& survey);

// The largest message for which the inline executor on `gpus` GPUs is expected to beat NCCL.
uint64_t takeover_max_bytes(const Plan& plan, const Survey& survey, size_t gpus);

// Why the plan has its link and its executor. Empty if it had no choice of either.
std::string explain(const Plan& plan, const Survey& survey);

}  // namespace qr::daemon
