#include "daemon/group/replies.h"

#include <sys/socket.h>

#include <cstddef>

#include "proto/base/socket.h"
#include "proto/base/text_field.h"

namespace qr::daemon {
namespace {

// Version 1 has this plan layout, and its kernels neither push sums nor compare route signatures.
struct PlanV1 {
  uint32_t world;
  BackendKind backend;
  Executor executor;
  LinkKind link;
  Algorithm algorithm;
  Codec codec;
  uint8_t lossy_forbidden;
  uint8_t link_is_fixed;
  Fallback fallback;
  uint32_t multiprocessors;
  uint64_t bounce_bytes;
  uint64_t first_counter;
  uint64_t takeover_max_bytes;
  Tuning tuning;
};

struct ReplyV1 {
  std::array<std::byte, offsetof(Reply, plan)> start;
  PlanV1 plan;
  MemoryGrant memory;
};
static_assert(sizeof(ReplyV1) == 2704);

ReplyV1 in_version_1(const Reply& reply) {
  const Plan& plan = reply.plan;
  ReplyV1 old{{},
              {plan.world, plan.backend, plan.executor, plan.link.kind, plan.algorithm, plan.codec,
               plan.lossy_forbidden, plan.link_is_fixed, plan.fallback, plan.multiprocessors,
               plan.bounce_bytes, plan.first_counter, plan.takeover_max_bytes, plan.tuning},
              reply.memory};
  std::memcpy(old.start.data(), &reply, old.start.size());
  return old;
}

}  // namespace

bool send_reply(const Fd& socket, Reply reply, std::span<const int> fds) {
  reply.preamble.oldest = kOldestVersion;
  if (reply.plan.version == 1) return send_message(socket, in_version_1(reply), fds);
  return send_message(socket, reply, fds);
}

void hang_up(const Fd& socket) {
  // shutdown() cannot fail on a connected Unix socket.
  (void)shutdown(socket.get(), SHUT_RDWR);
}

void send_refusal(const Fd& socket, const Error& reason) {
  Reply reply{};
  reply.status = reason.status;
  write_text(reply.text, reason.message);
  if (!send_reply(socket, reply)) hang_up(socket);
}

}  // namespace qr::daemon
