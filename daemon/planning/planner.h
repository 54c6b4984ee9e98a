// Decides a group's plan from its ranks' devices and options, and from its policy.
#pragma once

#include <span>

#include "daemon/planning/block_budget.h"
#include "daemon/planning/survey.h"
#include "daemon/planning/tuning_file.h"
#include "proto/wire/attach.h"

namespace qr::daemon {

struct Policy {
  bool forbid_lossy = false;
  GroupOptions fixed{};  // only executor, link, algorithm and max_blocks are used
  std::optional<Tuning> tuning;
};

class Planner {
 public:
  explicit Planner(uint64_t first_counter = 0) : first_counter_(first_counter) {}

  // `joins` is indexed by rank. `link` is kAuto, or the link to fall back to after a failed probe.
  Result<Plan> settle(std::span<const Join> joins, const Policy& policy, LinkKind link,
                      const std::shared_ptr<ControlBlock>& group, const Survey& survey = {});

  // Affects only groups that are planned later.
  void adopt_measurements(TuningTable measured);

 private:
  Result<Plan> draft(std::span<const Join> joins, const Policy& policy, LinkKind link,
                     const std::shared_ptr<ControlBlock>& group, const Survey& survey);
  // The policy's, or a measured one.
  std::optional<Tuning> given_tuning(const Setting& setting, const Policy& policy) const;
  Tuning tuning_for(const Plan& plan, std::span<const Join> joins, const Policy& policy) const;
  uint64_t codec_min_bytes(const Plan& plan, std::span<const Join> joins,
                           const Policy& policy) const;
  void size_grid(Plan& plan, std::span<const Join> joins, const Policy& policy,
                 uint32_t max_blocks) const;

  mutable std::mutex measured_mutex_;
  TuningTable measured_;
  const uint64_t first_counter_;
  BlockBudget budget_;
};

}  // namespace qr::daemon
