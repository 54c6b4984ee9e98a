#include "daemon/attach/attach_server.h"

#include <linux/sockios.h>
#include <spdlog/spdlog.h>
#include <sys/ioctl.h>

#include <random>

#include "daemon/service/headroom.h"
#include "daemon/service/syscall_interrupter.h"
#include "proto/base/error.h"
#include "proto/base/socket.h"
#include "proto/base/text_field.h"
#include "proto/wire/names.h"

namespace qr::daemon {
namespace {

// The library sends its Join right after it connects.
constexpr std::chrono::seconds kJoinWithin{60};
constexpr std::chrono::milliseconds kLongestNap{1000};

Result<> check_preamble(const Preamble& theirs) {
  if (theirs.magic != kAttachMagic) {
    return error(Status::kInvalidArgument, "this is qreduce's attach socket, and that was no join");
  }
  if (theirs.newest < kOldestVersion || theirs.oldest > kNewestVersion) {
    return error(Status::kVersionMismatch,
                 "the library speaks protocol versions {} to {}, the daemon {} to {}",
                 theirs.oldest, theirs.newest, kOldestVersion, kNewestVersion);
  }
  return Ok{};
}

// Clients must send a real pidfd: polling another kind of file could block, and stall other users.
bool is_pidfd(const Fd& fd) {
  return syscall(SYS_pidfd_send_signal, fd.get(), 0, nullptr, 0) == 0 || errno != EBADF;
}

bool brings_pidfd(const Packet& packet) { return is_pidfd(packet.fds[0]); }

bool brings_memory(const Packet& packet) {
  return packet.as<Request>().kind == RequestKind::kRegister;
}

// The returned packet has at most one descriptor, which `is_wanted`. Any others are closed.
Result<Packet> receive_from_rank(const Fd& socket, bool (*is_wanted)(const Packet&)) {
  const Interruptible interruptible;
  Result<Packet> packet = receive_packet(socket);
  if (!packet && packet.error().status == Status::kOutOfMemory)
    return exhausted(describe_errno(EMFILE));
  if (!packet) return packet;
  if (packet->fds.size() != 1 || !is_wanted(*packet)) packet->fds.clear();
  return packet;
}

void close_all(std::vector<Fd>& fds) {
  const Interruptible interruptible;
  fds.clear();
}

bool has_unread_replies(const Fd& socket) {
  int queued = 0;
  return ioctl(socket.get(), SIOCOUTQ, &queued) == 0 && queued != 0;
}

Refusal refuse_rank(const Error& reason) {
  return [reason](const Fd& connection) {
    send_refusal(connection, reason);
    return true;
  };
}

Result<Join> read_join(const Packet& packet) {
  const auto join = packet.as<Join>();
  const GroupOptions& options = join.options;
  // A newer library may append fields.
  if (packet.bytes.size() < kFirstJoinBytes || packet.fds.empty() || !is_valid(options.backend) ||
      options.backend == BackendKind::kAuto || !is_valid(options.executor) ||
      !is_valid(options.link) || !is_valid(options.algorithm)) {
    return error(Status::kInvalidArgument, "the join message is malformed");
  }
  QR_TRY(validate(Call{.codec = options.codec}));
  QR_TRY(validate_place(read_text(join.group), join.rank, join.world, options.backend));
  return join;
}

}  // namespace

Result<> AttachServer::listen(Address address) {
  std::random_device random;
  id_ = std::uniform_int_distribution<uint64_t>(1)(random);
  QR_TRY(stop_.open());
  acceptor_ = QR_TRY(Acceptor::listen(std::move(address), {SOCK_SEQPACKET,
                                                           [this](Fd& connection, ucred peer) {
                                                             return start_thread(connection, peer);
                                                           },
                                                           refuse_rank}));
  return Ok{};
}

AttachServer::~AttachServer() {
  acceptor_.reset();
  stop_.raise();
  std::unique_lock lock(mutex_);
  idle_.wait(lock, [&] { return threads_ == 0; });
}

Result<> AttachServer::start_thread(Fd& connection, ucred peer) {
  Charge charge = QR_TRY(quotas_.charge(peer.uid, Resource::kRankConnections));
  const std::scoped_lock lock(mutex_);
  // Declared after the lock, so that this reference is dropped before run() gets past the mutex.
  const auto member = std::make_shared<Member>(Member{{}, {}, peer.pid, {}, std::move(charge)});
  std::thread(&AttachServer::run, this, member, peer.uid).detach();
  member->socket = std::move(connection);
  ++threads_;
  return Ok{};
}

// This thread must drop the last reference to `member`, since closing its descriptors may block.
void AttachServer::run(std::shared_ptr<Member> member, uid_t uid) {
  {
    const std::scoped_lock started(mutex_);
  }
  try {
    serve(member, uid);
    linger(member->socket);
  } catch (const std::bad_alloc&) {
    // No memory even to format a refusal. The rank finds its connection closed.
    hang_up(member->socket);
  }
  {
    const Interruptible interruptible;
    member.reset();
  }
  const std::scoped_lock ending(mutex_);
  if (--threads_ == 0) idle_.notify_all();
}

void AttachServer::serve(const std::shared_ptr<Member>& member, uid_t uid) {
  if (wait_readable(std::array{stop_.fd(), member->socket.get()}, kJoinWithin) != 1) return;
  const Result<std::shared_ptr<Group>> group = admit(uid, member);
  if (!group) {
    spdlog::debug("event=refused uid={} cause={}", uid, in_quotes(group.error().message));
    return send_refusal(member->socket, group.error());
  }
  if (!*group) return;
  if (!relay(*member, **group)) return (*group)->lose_daemon();
  (*group)->disconnect(member->join.rank);
  registry_.collect(*group);
}

// Waits until the rank has read its replies. Unread descriptors count against the daemon's limit on
// descriptors in flight, so the connection must stay charged to its user's quota until then.
void AttachServer::linger(const Fd& socket) const {
  hang_up(socket);
  for (std::chrono::milliseconds nap{1}; has_unread_replies(socket);
       nap = std::min(2 * nap, kLongestNap)) {
    if (wait_readable(std::array{stop_.fd()}, nap) == 0) return;
  }
}

Result<std::shared_ptr<Group>> AttachServer::admit(uid_t uid,
                                                   const std::shared_ptr<Member>& member) try {
  Packet packet = QR_TRY(receive_from_rank(member->socket, brings_pidfd));
  QR_TRY(check_preamble(packet.as<Preamble>()));
  if (packet.bytes.size() == sizeof(Preamble)) {
    Reply reply{};
    reply.daemon_id = id_;
    if (!send_reply(member->socket, reply))
      return os_error(Status::kPeerLost, "cannot answer a probe");
    return std::shared_ptr<Group>();
  }
  member->join = QR_TRY(read_join(packet));
  member->pidfd = std::move(packet.fds[0]);
  return registry_.join(uid, member);
} catch (const std::bad_alloc& failure) {
  return exhausted(failure);
}

bool AttachServer::relay(const Member& member, Group& group) const try {
  for (;;) {
    const int woken =
        wait_readable(std::array{stop_.fd(), member.socket.get(), member.pidfd.get()}, kForever);
    if (woken != 1) return woken != 0;
    Result<Packet> packet = receive_from_rank(member.socket, brings_memory);
    if (!packet) return true;
    const auto request = packet->as<Request>();
    const bool is_in_order = packet->bytes.size() == sizeof(Request) &&
                             request.kind < RequestKind::kCount && is_valid(request.status) &&
                             !(is_answered(request.kind) && has_unread_replies(member.socket));
    if (is_in_order) group.handle(member.join.rank, request, packet->fds);
    close_all(packet->fds);
    if (!is_in_order) return true;
  }
} catch (const std::bad_alloc& failure) {
  send_refusal(member.socket, exhausted(failure));
  return true;
}

}  // namespace qr::daemon
