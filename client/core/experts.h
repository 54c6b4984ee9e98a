// One rank's end of a set of experts, and the checks of what the caller passes to it.
#pragma once

#include "client/core/argument_checks.h"
#include "client/core/shared_memory.h"

namespace qr::client {

struct Experts {
  ExpertShape shape;
  BufferId inboxes;
  std::unique_ptr<ExpertExecutor> executor;
  std::optional<ExpertCall> sent{};  // the send half that awaits its receive half
};

Result<ExpertShape> read_shape(const qr_experts_options* given, uint32_t world);
std::string describe(const ExpertShape& shape);

struct ExpertArguments {
  ExpertCall call;  // its codec may still be kAuto
  Halves halves;
  uint64_t tokens;              // as given, and so perhaps too many
  std::vector<Region> regions;  // the tokens, the rows, and then the rest
};

Result<ExpertArguments> read_arguments(const qr_dispatch_call* given, const ExpertShape& shape);
Result<ExpertArguments> read_arguments(const qr_combine_call* given, const ExpertShape& shape);

}  // namespace qr::client
