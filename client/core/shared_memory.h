// The rank's side of the memory that the daemon grants: mapping it, and proving that it works.
#pragma once

#include <vector>

#include "client/core/session.h"
#include "kernels/api/rank.h"

namespace qr::client {

// Memory with one part for each rank. A part that this rank cannot reach is null.
struct SharedMemory {
  BufferId id = BufferId::kNone;
  size_t size_bytes = 0;  // of a part, as asked for
  std::vector<Mapping> parts;
};

struct Member {
  Session& session;
  RankGpu* gpu;  // null on the CPU
  int rank;
};

// Collective. Maps the buffer that `answer` grants. This rank's part comes zeroed.
Result<SharedMemory> take_buffer(Member member, const Answer& answer, size_t size_bytes);

// Collective. Proves the link with real writes, and updates `plan` if the ranks move to the host's.
// If `is_ready` is an error on any rank, all get that.
Result<SharedMemory> set_up_staging(Member member, const Result<>& is_ready, Plan& plan,
                                    std::string& why_moved);

}  // namespace qr::client
