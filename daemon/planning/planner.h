// Settles a group's plan from what its ranks report and wish, and from its policy.
#pragma once

#include <span>

#include "daemon/planning/block_budget.h"
#include "daemon/planning/survey.h"
#include "daemon/planning/tuning_file.h"
#include "proto/wire/attach.h"

namespace qr::daemon {

struct Policy {
  bool forbid_lossy = false;
  GroupOptions fixed{};  // its executor, link, algorithm and max_blocks apply
  std::optional<Tuning> tuning;
};

// Without MPS, processes take turns on a GPU, and a spinning kernel burns its whole turn.
bool ranks_take_turns(std::span<const Join> joins);

class Planner {
 public:
  explicit Planner(uint64_t first_counter = 0) : first_counter_(first_counter) {}

  // `joins` go by rank. A `link` other than kAuto replaces the first choice after a failed probe.
  Result<Plan> settle(std::span<const Join> joins, const Policy& policy, LinkKind link,
                      const std::shared_ptr<ControlBlock>& group, const Survey& survey = {});

  // For the groups to come.
  void adopt_measurements(TuningTable measured);

 private:
  Result<Plan> draft(std::span<const Join> joins, const Policy& policy, LinkKind link,
                     const std::shared_ptr<ControlBlock>& group, const Survey& survey);
  Tuning tuning_for(const Plan& plan, std::span<const Join> joins, const Policy& policy) const;

  mutable std::mutex measured_mutex_;
  TuningTable measured_;
  const uint64_t first_counter_;
  BlockBudget budget_;
};

}  // namespace qr::daemon
